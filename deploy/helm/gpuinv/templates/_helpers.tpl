{{/* Takes the root and a component. */}}
{{- define "gpuinv.selector" -}}
app.kubernetes.io/name: gpuinv
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "gpuinv.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "gpuinv.selector" . | nindent 2 }}
{{- end }}

{{- define "gpuinv.address" -}}
{{- if .Values.server.enabled -}}
{{ .Release.Name }}-server
{{- else -}}
{{ required "without server.enabled, set external.address" .Values.external.address }}
{{- end -}}
{{- end }}

{{/* Takes the root and a key of the Secret. A pod waits for its key, and sees no other. */}}
{{- define "gpuinv.tokenVolume" -}}
{{- $root := first . -}}
name: token
secret:
  {{- if $root.Values.server.enabled }}
  secretName: {{ $root.Release.Name }}-tokens
  {{- else }}
  secretName: {{ required "without server.enabled, set external.tokenSecret" $root.Values.external.tokenSecret | quote }}
  {{- end }}
  items:
    - {key: {{ last . }}, path: token}
{{- end }}

{{- define "gpuinv.restricted" -}}
runAsNonRoot: true
runAsUser: 7470
runAsGroup: 7470
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Takes a component's values. Only a running server and controller can remove the controller's taints. */}}
{{- define "gpuinv.tolerations" -}}
- {key: gpuinv/unhealthy, operator: Exists}
- {key: gpuinv/cordoned, operator: Exists}
{{- range .tolerations }}
- {{ toJson . }}
{{- end }}
{{- end }}
