{{- $api := dict "root" . "component" "api" -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-api
spec:
  selector:
    {{- include "causpref.selector" $api | nindent 4 }}
  ports:
    - name: http
      port: 8000
      targetPort: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-api
spec:
  replicas: {{ .Values.api.replicas }}
  selector:
    matchLabels:
      {{- include "causpref.selector" $api | nindent 6 }}
  template:
    metadata:
      {{- include "causpref.podMetadata" $api | nindent 6 }}
    spec:
      {{- include "causpref.pod" $api | nindent 6 }}
      containers:
        - name: api
          {{- include "causpref.container" $api | nindent 10 }}
          command: [causpref, serve, --host, 0.0.0.0, --port, "8000"]
          resources: {{ toJson .Values.api.resources }}
          ports:
            - name: http
              containerPort: 8000
          # A process answers nothing until it has loaded its kernels and the live version.
          startupProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            timeoutSeconds: 5
            periodSeconds: 5
          # The Service goes on sending requests for a moment after a pod is told to stop.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]
