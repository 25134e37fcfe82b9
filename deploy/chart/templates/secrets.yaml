apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-settings
data:
  hearth.toml: {{ include "hearth.settings" . | b64enc }}
{{- if not .Values.existingSecret }}
{{- $earlier := lookup "v1" "Secret" .Release.Namespace .Release.Name | dig "data" "HEARTH_JOIN_TOKEN" "" | b64dec }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
data:
  HEARTH_DATABASE: {{ required "database or existingSecret is required" .Values.database | b64enc }}
  HEARTH_JOIN_TOKEN: {{ coalesce .Values.joinToken $earlier (randAlphaNum 48) | b64enc }}
  {{- if .Values.bucket.accessKeyId }}
  AWS_ACCESS_KEY_ID: {{ b64enc .Values.bucket.accessKeyId }}
  AWS_SECRET_ACCESS_KEY: {{ b64enc .Values.bucket.secretAccessKey }}
  {{- end }}
{{- end }}
