{{- $services := list
  (list "api" "control-plane" .Values.controlPlane.serviceType "api" 9400)
  (list "control-plane" "control-plane" "ClusterIP" "cluster" 9401)
  (list "endpoints" "agent" .Values.agent.serviceType "endpoints" 443) }}
{{- range $services }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}-{{ index . 0 }}
spec:
  selector: {{- include "hearth.selector" (list $ (index . 1)) | nindent 4 }}
  type: {{ index . 2 }}
  ports:
    - {name: {{ index . 3 }}, targetPort: {{ index . 3 }}, port: {{ index . 4 }}}
{{- end }}
