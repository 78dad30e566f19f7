{{- /* Leads to one port, by the Service of that name. Takes root, settings, port and suffix. */}}
{{- define "counterfoil.ingress" }}
{{- $ingress := .settings }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "counterfoil.metadata" (dict "root" .root "component" .port "suffix" .suffix) | nindent 2 }}
  {{- with $ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls:
    - { hosts: [{{ quote $ingress.host }}], secretName: {{ quote . }} }
  {{- end }}
  rules:
    - host: {{ quote $ingress.host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: { name: {{ include "counterfoil.name" .root }}-{{ .port }}, port: { name: {{ .port }} } }
{{- end }}

{{- if .Values.ingress.enabled }}
{{- include "counterfoil.ingress" (dict "root" . "settings" .Values.ingress "port" "webhooks" "suffix" "") }}
{{- end }}
{{- if and (include "counterfoil.hasConsole" .) ((.Values.console).ingress).enabled }}
{{- include "counterfoil.ingress" (dict "root" . "settings" .Values.console.ingress "port" "console" "suffix" "-console") }}
{{- end }}
