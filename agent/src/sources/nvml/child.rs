//! The child's side: NVML, the GPUs that it opened, and their events.

use std::{collections::BTreeMap, io, thread};

use gpuinv_model::{PciAddress, limits::GPUS_PER_NODE};
use nvml_wrapper::{
    Device, EventSet, Nvml, bitmasks::event::EventTypes, enums::event::XidError, error::NvmlError,
};

use super::{
    Answer, Request, facts, gpm,
    library::{self, describe},
    raw,
    samples::Sampler,
};
use crate::{
    observations::{self, FabricStatus, Outcome, Status},
    probe::{self, Progress},
    sources::cadence::Cadence,
};

/// The limit on events for each GPU in one read. Further events wait for the next tick.
const MAX_EVENTS_PER_READ: usize = 1000;

pub(crate) fn serve() -> io::Result<()> {
    let mut session = None;
    probe::serve(|request: Request, progress| {
        match session.get_or_insert_with(|| Session::open(request.only.as_deref(), progress)) {
            Ok(session) => session.read(&request, progress),
            Err((status, reason)) => Answer {
                facts: Some(Outcome::without_answer(*status, reason)),
                ..Answer::default()
            },
        }
    })
}

struct Session {
    nvml: &'static Nvml,
    gpus: Vec<OpenGpu>,
    errors: BTreeMap<u32, String>,
    unopened_gpus: u32,
    is_new: bool,
}

struct OpenGpu {
    index: u32,
    device: Device<'static>,
    /// Read when the GPU is opened, because a lost GPU no longer reports it.
    bus_id: Option<String>,
    /// Each GPU has its own event set, because one failed registration frees the whole set.
    events: Option<EventSet<'static>>,
    sampler: Sampler,
    lost: Option<String>,
    /// The fabric and the compute mode in the last facts. They decide whether the GPU can be used,
    /// so they are checked more often than the other facts.
    access: (Option<FabricStatus>, Option<u32>),
    access_cadence: Cadence,
}

impl Session {
    fn open(only: Option<&[PciAddress]>, progress: &Progress) -> Result<Self, (Status, String)> {
        let nvml = library::load()?;
        progress.step();
        let mut session = Self {
            nvml,
            gpus: Vec::new(),
            errors: BTreeMap::new(),
            unopened_gpus: 0,
            is_new: true,
        };
        if let Some(addresses) = only {
            let devices =
                addresses.iter().flat_map(|pci| nvml.device_by_pci_bus_id(pci.to_string()));
            for device in devices {
                if let Ok(index) = device.index() {
                    session.add(index, Ok(device));
                }
                progress.step();
            }
            return Ok(session);
        }
        let count = nvml.device_count().map_err(|error| (Status::Failed, describe(&error)))?;
        session.unopened_gpus = count.saturating_sub(GPUS_PER_NODE as u32);
        for index in 0..count - session.unopened_gpus {
            session.add(index, nvml.device_by_index(index));
            progress.step();
        }
        Ok(session)
    }

    fn add(&mut self, index: u32, device: Result<Device<'static>, NvmlError>) {
        match device {
            Err(error) => drop(self.errors.insert(index, describe(&error))),
            Ok(device) => self.gpus.push(OpenGpu {
                index,
                bus_id: device.pci_info().ok().map(|pci| pci.bus_id),
                events: self.nvml.create_event_set().ok().and_then(|set| {
                    device.register_events(EventTypes::CRITICAL_XID_ERROR, set).ok()
                }),
                device,
                sampler: Sampler::new(),
                lost: None,
                access: (None, None),
                access_cadence: Cadence::STATE,
            }),
        }
    }

    fn read(&mut self, request: &Request, progress: &Progress) -> Answer {
        // The facts come first, because they tell which MIG devices and links there are to sample.
        let facts = (request.slow_reads || request.facts).then(|| self.facts(progress));
        let mut answer = Answer { facts, ..Answer::default() };
        // Give the first answer GPM's values too, since `scan` asks only once.
        if std::mem::take(&mut self.is_new) && self.gpus.iter().any(|gpu| gpu.sampler.has_gpm()) {
            thread::sleep(gpm::MIN_WINDOW);
        }
        let mut facts_changed = false;
        for gpu in &mut self.gpus {
            facts_changed |= gpu.sample(request.slow_reads, &mut answer);
            if request.slow_reads {
                progress.step();
            }
        }
        if facts_changed {
            answer.facts = Some(self.facts(progress));
        }
        answer
    }

    fn facts(&mut self, progress: &Progress) -> Outcome<observations::Nvml> {
        let mut found = observations::Nvml {
            driver_version: self.nvml.sys_driver_version().ok(),
            cuda_version: self.nvml.sys_cuda_driver_version().ok(),
            errors: self.errors.clone(),
            unopened_gpus: self.unopened_gpus,
            ..observations::Nvml::default()
        };
        for gpu in &mut self.gpus {
            let facts = facts::read(&gpu.device, &mut found);
            gpu.sampler.prepare(&gpu.device, &facts);
            gpu.access = (facts.fabric_status, facts.compute_mode);
            if gpu.sampler.has_hidden_processes {
                found.unreadable.push("nvml processes".to_owned());
            }
            let (index, bus_id, lost) = (gpu.index, gpu.bus_id.clone(), gpu.lost.clone());
            found.gpus.push(observations::NvmlGpu { index, bus_id, lost, ..facts });
            progress.step();
        }
        found.unreadable.sort();
        found.unreadable.dedup();
        let errors: Vec<_> =
            self.errors.iter().map(|(index, error)| format!("GPU {index}: {error}")).collect();
        Outcome {
            reason: Some(errors.join("; ")).filter(|text| !text.is_empty()),
            ..Outcome::ok(found)
        }
    }
}

impl OpenGpu {
    /// Adds the GPU's sample and Xids to `answer`. Returns whether its facts may have changed.
    fn sample(&mut self, slow_reads: bool, answer: &mut Answer) -> bool {
        let before = (self.lost.take(), self.sampler.has_hidden_processes, answer.xids.len());
        match self.sampler.read(&self.device, slow_reads) {
            Ok(sample) => drop(answer.samples.insert(self.index, sample)),
            Err(reason) => self.lost = Some(reason),
        }
        // An Xid may have remapped a row or set a recovery action.
        answer.xids.extend(self.xids());
        let after = (self.lost.clone(), self.sampler.has_hidden_processes, answer.xids.len());
        after != before || self.access_cadence.tick() && self.read_access() != self.access
    }

    fn read_access(&self) -> (Option<FabricStatus>, Option<u32>) {
        let fabric = raw::fabric(&self.device).ok().map(|fabric| fabric.status);
        (fabric, raw::compute_mode(&self.device).ok())
    }

    fn xids(&self) -> impl Iterator<Item = (String, u32)> {
        let events = std::iter::from_fn(|| self.events.as_ref()?.wait(0).ok());
        events.take(MAX_EVENTS_PER_READ).filter_map(|event| match event.event_data? {
            XidError::Value(code) => Some((self.bus_id.clone()?, code.try_into().ok()?)),
            XidError::Unknown => None,
        })
    }
}
