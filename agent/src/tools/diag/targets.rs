//! Finds the devices to test, and the OpenCL driver that reaches each.

use anyhow::bail;
use futures_util::future::join_all;
use gpuinv_model::ranges;
use gpuinv_program::note;
use gpuinv_proto::v1::{GpuFacts, GpuState, OpenclView};

use super::protocol::DeviceAddress;
use crate::{
    collector::Collector,
    correlate,
    observations::{Observations, OpenclPlatform, Outcome},
    options::LiveOptions,
    sources::opencl::{
        self, Listing,
        icd::{self, Icd},
    },
    tools::selection::{Candidate, Selection},
};

/// Drivers for many makers' GPUs. The maker's own is preferred, because it is faster.
const GENERIC_PLATFORMS: [&str; 3] = ["rusticl", "clover", "portable computing language"];

/// A GPU, or another OpenCL device.
pub(super) struct Target {
    pub name: String,
    /// `None` for a device that is no GPU, and so has no sensors and no list of processes.
    pub gpu: Option<GpuFacts>,
    /// The error says why the device cannot be tested.
    pub route: Result<Route, String>,
}

/// How OpenCL reaches a device.
pub(super) struct Route {
    pub driver: Icd,
    pub address: DeviceAddress,
    /// `PLATFORM:INDEX`, as `--device` takes it.
    pub label: String,
    pub memory_bytes: u64,
    pub shares_host_memory: bool,
}

impl Target {
    pub(super) fn label(&self) -> String {
        let opencl = self.route.as_ref().ok().map(|route| &route.label);
        match self.gpu.as_ref().map(|gpu| &gpu.slot).or(opencl) {
            Some(place) => format!("{place}, {}", self.name),
            None => self.name.clone(),
        }
    }

    /// In watts.
    pub(super) fn power_limit(&self) -> Option<f64> {
        Some(f64::from(self.gpu.as_ref()?.power_limits.as_ref()?.enforced_mw?) / 1000.0)
    }

    pub(super) fn near_cpus(&self) -> Vec<u32> {
        let cpus = || ranges::parse(self.gpu.as_ref()?.attachment.as_ref()?.cpus.as_ref()?);
        cpus().into_iter().flatten().collect()
    }
}

struct Platform {
    name: String,
    driver: Icd,
    /// Its position among the platforms of its driver.
    position: usize,
    listing: OpenclPlatform,
}

/// Returns the targets, and a collector that is ready to watch them.
pub(super) async fn find(
    options: &LiveOptions,
    selection: Option<&Selection>,
    platform: Option<&str>,
) -> anyhow::Result<(Vec<Target>, Collector)> {
    let ((platforms, remarks), collector) =
        tokio::join!(list_platforms(options), Collector::start_live(options, false));
    let mut collector = collector?;
    let gpus = correlate::inventory(&collector.seen).gpus;
    if gpus.iter().any(|gpu| gpu.state() == GpuState::Suspended) {
        // The collector leaves a sleeping GPU alone, but the listing has woken it.
        collector.release().await;
        collector = Collector::start_live(options, false).await?;
    }
    let finder = Finder { platforms, remarks, wanted: platform.map(|it| it.trim().to_lowercase()) };
    if let Some(wanted) = platform
        && !finder.platforms.iter().any(|platform| finder.is_wanted(platform))
    {
        let names: Vec<_> = finder.platforms.iter().map(|it| it.name.as_str()).collect();
        let choice = (!names.is_empty()).then(|| format!("; choose from: {}", names.join(", ")));
        let missing = format!("no OpenCL platform has '{wanted}' in its name");
        bail!("{}{}", finder.with_remarks(&missing), choice.unwrap_or_default());
    }
    let targets = finder.select(&collector.seen, selection)?;
    if targets.is_empty() {
        bail!(finder.with_remarks(match platform {
            Some(_) => "that platform has no device",
            None => "there is no GPU; --platform reaches other OpenCL devices",
        }));
    }
    collector.seen.failures().for_each(|failure| note(&format!("note: {failure}")));
    Ok((targets, collector))
}

/// Lists each driver's platforms, and says why other drivers have none. The collector's listing does
/// not tell which driver a platform came from.
async fn list_platforms(options: &LiveOptions) -> (Vec<Platform>, Vec<String>) {
    let drivers = icd::installed();
    let listings = join_all(drivers.iter().map(|driver| async move {
        let mut probe = driver.probe(opencl::ROLE, options.probe.time_limit);
        let answer = probe.ask::<Listing>(&()).await;
        probe.close();
        answer.unwrap_or_else(|error| error.outcome(&driver.to_string()))
    }));
    let mut platforms = Vec::<Platform>::new();
    let mut remarks = Vec::new();
    for (driver, Outcome { reason, found, .. }) in drivers.iter().zip(listings.await) {
        remarks.extend(reason.filter(|reason| !remarks.contains(reason)));
        for (position, listing) in found.into_iter().enumerate() {
            // A driver that is registered twice lists the same platform twice.
            if platforms.iter().all(|known| known.listing != listing) {
                let name = listing.name.as_deref().map_or("unnamed", str::trim).to_owned();
                platforms.push(Platform { name, driver: driver.clone(), position, listing });
            }
        }
    }
    remarks.extend(icd::unregistered_nvidia_hint(&drivers));
    (platforms, remarks)
}

struct Finder {
    platforms: Vec<Platform>,
    remarks: Vec<String>,
    /// `--platform`, in lower case.
    wanted: Option<String>,
}

impl Finder {
    fn is_wanted(&self, platform: &Platform) -> bool {
        self.wanted.as_ref().is_none_or(|part| platform.name.to_lowercase().contains(part))
    }

    fn with_remarks(&self, message: &str) -> String {
        self.remarks.iter().fold(message.to_owned(), |all, remark| format!("{all}; {remark}"))
    }

    fn platform(&self, view: &OpenclView) -> Option<&Platform> {
        self.platforms.get(view.platform.parse::<usize>().ok()?)
    }

    fn select(
        &self,
        seen: &Observations,
        selection: Option<&Selection>,
    ) -> anyhow::Result<Vec<Target>> {
        // Two platforms can have one name, so each is given its number as a name for correlation.
        let mut seen = seen.clone();
        let numbered = self.platforms.iter().enumerate().map(|(number, platform)| OpenclPlatform {
            name: Some(number.to_string()),
            ..platform.listing.clone()
        });
        seen.opencl = Outcome::ok(numbered.collect());
        let inventory = correlate::inventory(&seen);
        let others = inventory.node.map(|node| node.other_opencl_devices).unwrap_or_default();
        let gpus = inventory.gpus;
        #[cfg(feature = "planted-faults")]
        let (gpus, others) = super::planted::pose_as_gpus(gpus, others);

        let is_wanted =
            |view: &OpenclView| self.platform(view).is_some_and(|it| self.is_wanted(it));
        let named = |view: &OpenclView| Some((self.platform(view)?.name.clone(), view.index));
        let (mut targets, mut candidates) = (Vec::new(), Vec::new());
        for gpu in gpus {
            if self.wanted.is_none() || selection.is_some() || gpu.opencl.iter().any(is_wanted) {
                let opencl = gpu.opencl.iter().filter_map(named).collect();
                candidates.push(Candidate { opencl, ..Candidate::from(&gpu) });
                let name = gpu.model.clone().unwrap_or("unnamed GPU".to_owned());
                targets.push(Target { name, route: self.route_to_gpu(&gpu), gpu: Some(gpu) });
            }
        }
        for view in others.iter().filter(|view| self.wanted.is_some() && is_wanted(view)) {
            let opencl = Vec::from_iter(named(view));
            candidates.push(Candidate { opencl, ..Candidate::default() });
            let route = match &view.unmatched_reason {
                // Nothing would show whether that GPU is in use.
                Some(reason) => Err(format!("it is not known which GPU this is: {reason}")),
                None => self.route(view).ok_or("its driver does not list it".to_owned()),
            };
            let name = view.name.clone().unwrap_or("unnamed device".to_owned());
            targets.push(Target { name, gpu: None, route });
        }
        let Some(selection) = selection else { return Ok(targets) };
        let chosen = selection.find(&candidates)?;
        let numbered = targets.into_iter().enumerate();
        Ok(numbered.filter(|(at, _)| chosen.contains(at)).map(|(_, target)| target).collect())
    }

    fn route_to_gpu(&self, gpu: &GpuFacts) -> Result<Route, String> {
        if gpu.mig_enabled == Some(true) || gpu.partitions.len() > 1 {
            return Err("it is partitioned, and OpenCL would reach only a part of it".to_owned());
        }
        if gpu.state() != GpuState::Ok {
            let reason = gpu.state_reason.as_deref().unwrap_or("see `gpuinv-agent scan`");
            return Err(format!("it cannot be used: {reason}"));
        }
        let is_generic = |platform: &Platform| {
            GENERIC_PLATFORMS.iter().any(|name| platform.name.to_lowercase().contains(name))
        };
        let views = gpu.opencl.iter().filter_map(|view| Some((view, self.platform(view)?)));
        let best = views.filter(|(_, it)| self.is_wanted(it)).min_by_key(|(_, it)| is_generic(it));
        best.and_then(|(view, _)| self.route(view)).ok_or_else(|| match self.wanted {
            Some(_) => "that platform does not list it".to_owned(),
            None => self.with_remarks("no OpenCL driver lists it"),
        })
    }

    fn route(&self, view: &OpenclView) -> Option<Route> {
        let platform = self.platform(view)?;
        let address = DeviceAddress { platform: platform.position, device: view.index as usize };
        let device = platform.listing.devices.get(address.device)?;
        Some(Route {
            driver: platform.driver.clone(),
            address,
            label: format!("{}:{}", platform.name, view.index),
            memory_bytes: device.memory_bytes.unwrap_or(0),
            shares_host_memory: device.shares_host_memory.unwrap_or(view.device_type == "cpu"),
        })
    }
}
