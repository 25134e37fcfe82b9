{{/* These two take the root and a component's name. */}}
{{- define "hearth.selector" -}}
app.kubernetes.io/name: hearth
app.kubernetes.io/instance: {{ (first .).Release.Name }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "hearth.podMetadata" -}}
labels: {{- include "hearth.selector" . | nindent 2 }}
annotations:
  checksum/settings: {{ include "hearth.settings" (first .) | sha256sum }}
{{- end }}

{{- define "hearth.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
{{- end }}

{{/* Takes the root, and the keys of the Secret that become variables. */}}
{{- define "hearth.env" -}}
{{- $root := first . -}}
- {name: HEARTH_CONFIG, value: /etc/hearth/settings/hearth.toml}
{{- range rest . }}
- name: {{ . }}
  valueFrom:
    secretKeyRef:
      name: {{ $root.Values.existingSecret | default $root.Release.Name }}
      key: {{ . }}
      optional: {{ hasPrefix "AWS_" . }}
{{- end }}
{{- end }}

{{- define "hearth.settings" -}}
endpoint_domain = {{ required "endpointDomain is required" .Values.endpointDomain | quote }}
{{- if .Values.tlsSecret }}
tls_certificate = "/etc/hearth/tls/tls.crt"
tls_key = "/etc/hearth/tls/tls.key"
{{- end }}
{{ .Values.settings }}
[cluster]
control_planes = ["{{ .Release.Name }}-control-plane.{{ .Release.Namespace }}.svc:9401"]
host_lost_seconds = {{ int .Values.hostLostSeconds }}

[cluster.bucket]
name = {{ required "bucket.name is required" .Values.bucket.name | quote }}
region = {{ quote .Values.bucket.region }}
{{- with .Values.bucket.url }}
url = {{ quote . }}
{{- end }}
{{- end }}
