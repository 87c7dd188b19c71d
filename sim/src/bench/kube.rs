//! `gpuinv-kube` between a server and a real API server, in which each node has a pod that holds its GPUs through DRA.

use std::{fs, process::Command, time::Duration};

use anyhow::ensure;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use gpuinv_model::{text::counted, time::now_ms};
use gpuinv_program::note;
use gpuinv_proto::Access;
use reqwest::{Certificate, Client, Method, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use super::{
    Figures, Load,
    audit::{Agents, PREFIX},
    feed::{Feed, Intake, watch_cost},
    http,
    process::{Process, free_port, own_program},
    site::{Database, Site},
};
use crate::{Trouble, life::Life, machine::Seat};

pub(super) const PROGRAMS: [&str; 4] = ["etcd", "kube-apiserver", "kubectl", "openssl"];
const POLL_EVERY: Duration = Duration::from_millis(100);
/// A list costs the API server much, even if it is empty.
const LIST_EVERY: Duration = Duration::from_secs(1);
const CONCURRENT_WRITES: usize = 16;
/// The most that a kubelet lists.
const IMAGES: usize = 50;

pub(super) async fn measure(load: Load) -> anyhow::Result<Figures> {
    let title = format!("{}, Kubernetes", counted(load.nodes as usize, "node"));
    note(&format!("{title}: filling the cluster"));
    let cluster = Cluster::start().await?;
    let machines = Life::uniform(PREFIX, load.nodes).map(|life| life.machine);
    let addresses = |seats: &[Seat]| Vec::from_iter(seats.iter().map(|it| it.address.to_string()));
    let nodes: Vec<_> = machines.map(|machine| (machine.name, addresses(&machine.seats))).collect();
    let account = json!({"metadata": {"name": "default"}});
    cluster.create("api/v1/namespaces/default/serviceaccounts", account).await?;
    let additions = stream::iter(&nodes).map(|(name, gpus)| cluster.add_node(name, gpus));
    additions.buffer_unordered(CONCURRENT_WRITES).try_collect::<()>().await?;

    note(&format!("{title}: the nodes join"));
    let site = Site::start(Database::Sqlite, &[]).await?;
    // The agents are not measured here, so they are spared TLS.
    let joining = site.joining().await?;
    let plain = joining.to_string().trim_start_matches("https://").to_owned();
    let plain = format!("http://{plain}").parse().map_err(anyhow::Error::msg)?;
    let agents = Agents::start(&Access::new(vec![plain], joining.token), load);
    let mut feed = Feed::from_now(agents, load);
    feed.during(sleep(load.interval).map(Ok)).await?;
    feed.catch_up().await?;
    feed.intake.deliver().await?;

    note(&format!("{title}: marking every node, then nothing changes"));
    let mut command = own_program("gpuinv-kube")?;
    command.args(["--taint", "--server", &site.admin()?.to_string(), "--token-file"]);
    command
        .arg(site.path("admin.token"))
        .env("KUBECONFIG", cluster.folder.path().join("kubeconfig"));
    let start = Instant::now();
    let mut controller = Process::start(&mut command, &site.path("kube.log"))?;
    feed.during(controller.wait_until(async || {
        sleep(LIST_EVERY).await;
        let unmarked = cluster.get("api/v1/nodes?limit=1&labelSelector=!gpuinv/gpus").await;
        unmarked.is_ok_and(|list| list["items"] == json!([]))
    }))
    .await?;
    let mut figures = Figures::from([("kube_start", start.elapsed().as_secs_f64())]);

    let idle = async {
        let before = cluster.writes().await?;
        ensure!(before >= f64::from(load.nodes), "the API server does not count its writes");
        let (cpu, _) = watch_cost(load.window, || controller.cpu_seconds(), || 0.0).await;
        Ok([("kube_cpu", cpu), ("kube_idle_writes", cluster.writes().await? - before)])
    };
    figures.extend(feed.during(idle).await?);

    note(&format!("{title}: a GPU fails"));
    let failing = feed.next_node();
    feed.intake.simulation.plant(failing, 0, Trouble::Xid(119), now_ms());
    // The fault is reported with the node's next tick.
    let reported_ms = feed.next_ms().max(now_ms());
    let path = format!("api/v1/nodes/{}", nodes[failing].0);
    feed.during(controller.wait_until(async || {
        sleep(POLL_EVERY).await;
        let node = cluster.get(&path).await;
        node.is_ok_and(|node| node["metadata"]["labels"]["gpuinv/health"] == "critical")
    }))
    .await?;
    figures.insert("kube_finding", (now_ms() - reported_ms) as f64 / 1000.0);
    figures.insert("kube_memory", controller.peak_rss_mib());
    Ok(figures)
}

struct Cluster {
    _daemons: Process,
    folder: TempDir,
    client: Client,
    url: String,
    token: String,
}

impl Cluster {
    async fn start() -> anyhow::Result<Self> {
        let (folder, ports) = (TempDir::new()?, [free_port()?, free_port()?, free_port()?]);
        let path = |name| folder.path().join(name);
        let mut command = Command::new("bash");
        command
            .args(["-c", include_str!("control_plane.sh"), "control_plane.sh"])
            .arg(folder.path());
        command.args(ports.map(|port| port.to_string())).arg("device-taints");
        let mut daemons = Process::start(&mut command, &path("log"))?;
        daemons.wait_until(async || path("kubeconfig").exists()).await?;
        let authority = Certificate::from_pem(&fs::read(path("ca.pem"))?)?;
        Ok(Self {
            _daemons: daemons,
            client: Client::builder().tls_certs_only([authority]).no_proxy().build()?,
            url: format!("https://127.0.0.1:{}", ports[0]),
            token: fs::read_to_string(path("token"))?.trim().to_owned(),
            folder,
        })
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}/{path}", self.url)).bearer_auth(&self.token)
    }

    async fn get(&self, path: &str) -> anyhow::Result<Value> {
        Ok(serde_json::from_str(&http::text(self.request(Method::GET, path)).await?)?)
    }

    async fn create(&self, path: &str, object: Value) -> anyhow::Result<()> {
        let request = self.request(Method::POST, path).header("content-type", "application/json");
        http::text(request.body(object.to_string())).await.map(drop)
    }

    /// Of the size that a kubelet and NVIDIA's operator give a node, with a slice of its GPUs.
    async fn add_node(&self, name: &str, gpus: &[String]) -> anyhow::Result<()> {
        let labels =
            (0..60).map(|n| (format!("feature.node.kubernetes.io/cpu-cpuid.F{n}"), "true"));
        let image = |n| json!({"names": [format!("registry.test/image-{n}@sha256:{n:064}")]});
        let node = json!({
            "metadata": {"name": name, "labels": Value::from_iter(labels)},
            "status": {"images": Value::from_iter((0..IMAGES).map(image))},
        });
        self.create("api/v1/nodes", node).await?;
        let device = |(minor, address)| {
            let attributes = json!({
                "uuid": {"string": format!("GPU-{name:_>34}-{minor}")},
                "productName": {"string": "NVIDIA H100 80GB HBM3"},
                "resource.kubernetes.io/pciBusID": {"string": address},
            });
            json!({"name": format!("gpu-{minor}"), "attributes": attributes})
        };
        let spec = json!({
            "driver": "gpu.nvidia.com", "nodeName": name,
            "pool": {"name": name, "generation": 1, "resourceSliceCount": 1},
            "devices": Value::from_iter(gpus.iter().enumerate().map(device)),
        });
        let slice = json!({"metadata": {"name": name}, "spec": spec});
        self.create("apis/resource.k8s.io/v1/resourceslices", slice).await?;
        self.add_pod(name, gpus.len()).await
    }

    /// As the scheduler leaves it. The pod and its claim have the node's name.
    async fn add_pod(&self, name: &str, gpus: usize) -> anyhow::Result<()> {
        const CLAIMS: &str = "apis/resource.k8s.io/v1/namespaces/default/resourceclaims";
        let requests =
            json!([{"name": "gpus", "exactly": {"deviceClassName": "gpu", "count": gpus}}]);
        self.create(
            CLAIMS,
            json!({"metadata": {"name": name}, "spec": {"devices": {"requests": requests}}}),
        )
        .await?;
        let result = |minor| json!({"request": "gpus", "driver": "gpu.nvidia.com", "pool": name, "device": format!("gpu-{minor}")});
        let results = Value::from_iter((0..gpus).map(result));
        let patch = json!({"status": {"allocation": {"devices": {"results": results}}}});
        let request = self.request(Method::PATCH, &format!("{CLAIMS}/{name}/status"));
        http::text(
            request.header("content-type", "application/merge-patch+json").body(patch.to_string()),
        )
        .await?;
        let spec = json!({
            "nodeName": name,
            "containers": [{"name": "work", "image": "work"}],
            "resourceClaims": [{"name": "gpus", "resourceClaimName": name}],
        });
        self.create(
            "api/v1/namespaces/default/pods",
            json!({"metadata": {"name": name}, "spec": spec}),
        )
        .await
    }

    /// The API server's own count, which includes writes that change nothing or fail.
    async fn writes(&self) -> anyhow::Result<f64> {
        let page = http::text(self.request(Method::GET, "metrics")).await?;
        let has = |line: &str, label: &str, values: &[&str]| {
            values.iter().any(|value| line.contains(&format!(",{label}=\"{value}\"")))
        };
        let writes = page.lines().filter(|line| {
            has(line, "verb", &["POST", "PUT", "PATCH", "APPLY", "DELETE"])
                && has(line, "resource", &["nodes", "events", "devicetaintrules"])
        });
        Ok(writes.map(|line| http::sum_of(line, "apiserver_request_total{")).sum())
    }
}
