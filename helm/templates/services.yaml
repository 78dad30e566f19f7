apiVersion: v1
kind: Service
metadata: {{- include "counterfoil.metadata" (dict "root" . "component" "metrics") | nindent 2 }}
spec:
  selector: {{- include "counterfoil.selector" . | nindent 4 }}
  # A replica that waits for its database is not ready, and its metrics say why.
  publishNotReadyAddresses: true
  ports:
    - { name: metrics, port: {{ int .Values.ports.metrics }}, targetPort: metrics }
{{- if include "counterfoil.hasWebhooks" . }}
---
apiVersion: v1
kind: Service
metadata: {{- include "counterfoil.metadata" (dict "root" . "component" "webhooks" "suffix" "-webhooks") | nindent 2 }}
spec:
  selector: {{- include "counterfoil.selector" . | nindent 4 }}
  ports:
    - { name: webhooks, port: 80, targetPort: webhooks, appProtocol: http }
{{- end }}
{{- if include "counterfoil.hasConsole" . }}
---
apiVersion: v1
kind: Service
metadata: {{- include "counterfoil.metadata" (dict "root" . "component" "console" "suffix" "-console") | nindent 2 }}
spec:
  selector: {{- include "counterfoil.selector" . | nindent 4 }}
  # A replica that waits for its database is not ready, and its console says why.
  publishNotReadyAddresses: true
  ports:
    - { name: console, port: 80, targetPort: console, appProtocol: http }
{{- end }}
