{{- $worker := dict "root" . "component" "worker" -}}
{{- $resources := deepCopy .Values.worker.resources -}}
{{- with int .Values.worker.gpus }}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" .)) -}}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-worker
spec:
  replicas: {{ .Values.worker.replicas }}
  # A new pod may need the old one's GPU. A stopped worker's job goes back to the queue.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "causpref.selector" $worker | nindent 6 }}
  template:
    metadata:
      {{- include "causpref.podMetadata" $worker | nindent 6 }}
    spec:
      {{- include "causpref.pod" $worker | nindent 6 }}
      containers:
        - name: worker
          {{- include "causpref.container" $worker | nindent 10 }}
          command: [causpref, worker, --pulse, /tmp/worker-pulse]
          resources: {{ toJson $resources }}
          startupProbe:
            exec:
              command: [test, -e, /tmp/worker-pulse]
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            exec:
              command: [sh, -c, "find /tmp/worker-pulse -mmin -1 | grep -q ."]
            timeoutSeconds: 5
            failureThreshold: 6
