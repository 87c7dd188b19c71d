{{- if .Values.monitoring.serviceMonitor }}
{{- if not .Values.server.enabled }}
{{- fail "monitoring.serviceMonitor scrapes the chart's own server, so it needs server.enabled" }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "gpuinv.metadata" (list . "server") | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "gpuinv.selector" (list . "server") | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      # A series' `pod` and `namespace` are those of the GPU's user, and not of the server.
      honorLabels: true
      tlsConfig:
        serverName: gpuinv
        ca:
          secret: {name: {{ .Release.Name }}-tokens, key: ca.crt}
      authorization:
        credentials: {name: {{ .Release.Name }}-tokens, key: reader}
      relabelings:
        # The alerts expect this job.
        - {action: replace, targetLabel: job, replacement: gpuinv}
        - {action: labeldrop, regex: pod|namespace|container}
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "gpuinv.metadata" (list . "alerts") | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "alerts.yml" | nindent 2 }}
{{- end }}
