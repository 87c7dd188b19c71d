# The agent on every NVIDIA node. docs/deployment.md says what to set first.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuinv-agent
  labels: &labels
    app.kubernetes.io/name: gpuinv-agent
spec:
  selector:
    matchLabels: *labels
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels: *labels
    spec:
      nodeSelector:
        nvidia.com/gpu.present: "true"
      runtimeClassName: nvidia
      # A tainted node is the one whose GPUs most need watching.
      tolerations:
        - operator: Exists
      # To name the processes on the GPUs.
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: agent
          image: gpuinv:local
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
            - name: GPUINV_SERVER
              valueFrom:
                secretKeyRef: {name: gpuinv-agent, key: server}
            - {name: GPUINV_TOKEN_FILE, value: /secrets/join/join.token}
            - {name: GPUINV_LOG_FORMAT, value: json}
            - {name: HOME, value: /tmp}
            # To allow `gpuinv diag`, set this, and add 1Gi for each GPU to the limit on memory.
            - {name: GPUINV_ALLOW_DIAG, value: "false"}
            # Sees every GPU without taking one from the scheduler.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            # To list the processes of a GPU with MIG.
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
            # NVIDIA's runtime brings the library, but not the file that registers it.
            - {name: OCL_ICD_FILENAMES, value: libnvidia-opencl.so.1}
          # No liveness probe: this one also fails while the servers are away, which no restart mends.
          readinessProbe:
            exec:
              # 1 and 2 are verdicts on the GPUs, from an agent that works.
              command: [sh, -c, "gpuinv-agent health; test $? -le 2"]
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: state, mountPath: /var/lib/gpuinv}
            - {name: token, mountPath: /secrets/join, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: machine-id, mountPath: /etc/machine-id, readOnly: true}
            - {name: os-release, mountPath: /etc/os-release, readOnly: true}
      volumes:
        # On the host, so that the node's credential and unsent data outlive the pod.
        - name: state
          hostPath: {path: /var/lib/gpuinv-agent, type: DirectoryOrCreate}
        - name: token
          secret:
            secretName: gpuinv-agent
            items:
              - {key: token, path: join.token}
        - name: tmp
          emptyDir: {}
        - name: machine-id
          hostPath: {path: /etc/machine-id, type: File}
        - name: os-release
          hostPath: {path: /etc/os-release, type: File}
