{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "gpuinv.metadata" (list . "agent") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gpuinv.selector" (list . "agent") | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        {{- include "gpuinv.selector" (list . "agent") | nindent 8 }}
    spec:
      {{- if $agent.nodeSelector }}
      nodeSelector: {{ toJson $agent.nodeSelector }}
      {{- else if $agent.nvidia }}
      nodeSelector: {nvidia.com/gpu.present: "true"}
      {{- end }}
      {{- if $agent.nvidia }}
      # The agent holds the driver open. The GPU Operator changes these labels before it unloads the driver
      # or changes MIG, which takes the pod off the node. The first exists only from its version 26.7.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: nvidia.com/gpu.deploy.client, operator: In, values: ["true"]}
              - matchExpressions:
                  - {key: nvidia.com/gpu.deploy.client, operator: DoesNotExist}
                  - key: nvidia.com/gpu.deploy.device-plugin
                    operator: NotIn
                    values: [paused-for-driver-upgrade, paused-for-mig-change]
      {{- with $agent.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- end }}
      # A tainted node is the one whose GPUs most need watching.
      tolerations:
        - operator: Exists
      # To name the processes on the GPUs.
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: agent
          image: {{ quote .Values.image }}
          # Kubernetes opens /dev/kmsg to privileged containers alone, and gives capabilities only
          # to root. setpriv leaves root and keeps the one capability that reads it.
          securityContext:
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          command:
            - sh
            - -euc
            - |
              install -d -o 7470 -g 7470 -m 700 /var/lib/gpuinv
              exec setpriv --reuid=7470 --regid=7470 --clear-groups --no-new-privs \
                --bounding-set=-all,+syslog --inh-caps=-all,+syslog --ambient-caps=+syslog \
                gpuinv-agent run
          env:
            - name: GPUINV_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - {name: GPUINV_SERVER, value: {{ include "gpuinv.address" . | quote }}}
            - {name: GPUINV_TOKEN_FILE, value: /secrets/token}
            - {name: GPUINV_LOG_FORMAT, value: json}
            - {name: GPUINV_ALLOW_DIAG, value: {{ quote $agent.allowDiag }}}
            - {name: HOME, value: /tmp}
            {{- if $agent.nvidia }}
            # Sees every GPU without taking one from the scheduler.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            # To list the processes of a GPU with MIG.
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
            # NVIDIA's runtime brings the library, but not the file that registers it.
            - {name: OCL_ICD_FILENAMES, value: libnvidia-opencl.so.1}
            {{- end }}
            {{- range $agent.env }}
            - {{ toJson . }}
            {{- end }}
          # No liveness probe: this one also fails while the servers are away, which no restart mends.
          readinessProbe:
            exec:
              # 1 and 2 are verdicts on the GPUs, from an agent that works.
              command: [sh, -c, "gpuinv-agent health; test $? -le 2"]
            periodSeconds: 30
            timeoutSeconds: 10
          resources: {{ toJson $agent.resources }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/gpuinv}
            - {name: token, mountPath: /secrets, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: machine-id, mountPath: /etc/machine-id, readOnly: true}
            - {name: os-release, mountPath: /etc/os-release, readOnly: true}
      volumes:
        # On the host, so that the node's credential and unsent data outlive the pod.
        - name: state
          hostPath: {path: /var/lib/gpuinv-agent, type: DirectoryOrCreate}
        - {{- include "gpuinv.tokenVolume" (list . "join") | nindent 10 }}
        - name: tmp
          emptyDir: {}
        - name: machine-id
          hostPath: {path: /etc/machine-id, type: File}
        - name: os-release
          hostPath: {path: /etc/os-release, type: File}
{{- end }}
