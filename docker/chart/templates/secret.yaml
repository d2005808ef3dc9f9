{{- if not .Values.existingSecret }}
{{- range list "CAUSPREF_DATABASE_URL" "CAUSPREF_API_KEY" "CAUSPREF_ADMIN_KEY" }}
{{- $_ := required (printf "Set secrets.%s, or name an existingSecret." .) (get $.Values.secrets .) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-secrets
data:
  {{- range $name, $value := .Values.secrets }}
  {{ $name | quote }}: {{ include "causpref.text" $value | b64enc | quote }}
  {{- end }}
{{- end }}
