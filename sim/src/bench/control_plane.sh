#!/usr/bin/env bash
# A Kubernetes control plane on loopback, for the tests and the benchmark. It has no kubelet, so no pod runs.
# Usage: control_plane.sh FOLDER API_PORT ETCD_PORT PEER_PORT [device-taints] [scheduler]
# Once it is ready, FOLDER has kubeconfig, ca.pem and token, which are an administrator's.
# Its daemons end with it, even if it is killed.
set -euo pipefail
cd "$1"
api_port=$2 etcd=http://127.0.0.1:$3 peer=http://127.0.0.1:$4 options=" ${*:5} "

daemon() { setpriv --pdeathsig KILL "$@" >"$1.log" 2>&1 & }

# Takes a name, and flags for `openssl req`.
certify() {
    openssl req -x509 -newkey rsa:2048 -noenc -subj "/CN=$1" -keyout "$1.key" -out "$1.pem" "${@:2}" 2>openssl.log
}
certify ca
certify api -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
openssl rand -hex 24 >token
echo "$(<token),admin,admin,system:masters" >users.csv

configure() { kubectl config --kubeconfig admin.config "$@" >/dev/null; }
configure set-cluster local --server "https://127.0.0.1:$api_port" --certificate-authority ca.pem --embed-certs
configure set users.admin.tokenFile "$PWD/token"
configure set-context local --cluster local --user admin
configure use-context local

gates=() alpha=()
if [[ $options == *" device-taints "* ]]; then
    gates=(--feature-gates DRADeviceTaints=true)
    alpha=(--runtime-config resource.k8s.io/v1alpha3=true)
fi

daemon etcd --name only --data-dir etcd --initial-cluster "only=$peer" \
    --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" \
    --listen-client-urls "$etcd" --advertise-client-urls "$etcd"
# TaintNodesByCondition marks each new node as not ready, until a kubelet reports.
daemon kube-apiserver "${gates[@]}" "${alpha[@]}" --etcd-servers "$etcd" \
    --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port "$api_port" \
    --tls-cert-file api.pem --tls-private-key-file api.key \
    --authorization-mode RBAC --token-auth-file users.csv \
    --service-account-issuer https://cluster.test --service-account-key-file api.pem \
    --service-account-signing-key-file api.key \
    --service-cluster-ip-range 10.0.0.0/24 --endpoint-reconciler-type none \
    --allow-privileged --disable-admission-plugins TaintNodesByCondition
until kubectl --kubeconfig admin.config --cache-dir cache get --raw /readyz &>/dev/null; do
    if (($(jobs -rp | wc -l) < 2)); then tail -n 3 etcd.log kube-apiserver.log >&2 && exit 1; fi
    sleep 0.5
done

if [[ $options == *" scheduler "* ]]; then
    client=("${gates[@]}" --kubeconfig admin.config --leader-elect=false --secure-port 0)
    daemon kube-scheduler "${client[@]}"
    daemon kube-controller-manager "${client[@]}" --flex-volume-plugin-dir plugins \
        --controllers daemonset,deployment,replicaset,resource-claim-controller,serviceaccount
fi
cp admin.config unfinished && mv unfinished kubeconfig
echo "the control plane is ready in $PWD"
wait -n
