{{/* What the API's and the worker's pods share. Each template takes `root` and `component`. */}}

{{- define "causpref.selector" -}}
app.kubernetes.io/name: causpref
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{- define "causpref.podMetadata" -}}
labels:
  {{- include "causpref.selector" . | nindent 2 }}
annotations:
  {{- /* So that a changed secret restarts the pods. */}}
  checksum/secrets: {{ toJson .root.Values.secrets | sha256sum | quote }}
{{- end }}

{{- define "causpref.pod" -}}
{{- $values := .root.Values -}}
{{- $component := get $values .component -}}
{{- /* Kubernetes would set CAUSPREF_PORT=tcp://... if any Service were named causpref. */ -}}
enableServiceLinks: false
automountServiceAccountToken: false
serviceAccountName: {{ $values.serviceAccountName | default "default" | quote }}
imagePullSecrets: {{ toJson $values.imagePullSecrets }}
nodeSelector: {{ toJson $component.nodeSelector }}
tolerations: {{ toJson $component.tolerations }}
terminationGracePeriodSeconds: 35
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
volumes:
  - name: home
    emptyDir: {}
  - name: tmp
    emptyDir: {}
{{- end }}

{{- define "causpref.container" -}}
{{- $values := .root.Values -}}
{{- $component := get $values .component -}}
{{- $_ := required "Set settings.CAUSPREF_MODELS_URL to s3://bucket/path: pods share no disk." $values.settings.CAUSPREF_MODELS_URL -}}
image: {{ $component.image | default $values.image | required "Set image to one built from docker/Dockerfile." | quote }}
envFrom:
  - secretRef:
      name: {{ $values.existingSecret | default (printf "%s-secrets" .root.Release.Name) | quote }}
env:
  {{- range $name, $value := $values.settings }}
  - name: {{ $name | quote }}
    value: {{ include "causpref.text" $value | quote }}
  {{- end }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
volumeMounts:
  - name: home
    mountPath: /var/lib/causpref
  - name: tmp
    mountPath: /tmp
{{- end }}

{{/* A value as a variable's text. Helm itself would write 20000000 as 2e+07. */}}
{{- define "causpref.text" -}}
{{ kindIs "string" . | ternary . (toJson .) }}
{{- end }}
