//! The child's side: NVML, the GPUs that it opened, and their events.

use std::{collections::BTreeMap, io};

use gpuinv_model::{PciAddress, limits::GPUS_PER_NODE};
use nvml_wrapper::{
    Device, EventSet, Nvml, bitmasks::event::EventTypes, enums::event::XidError, error::NvmlError,
};

use super::{
    Answer, Request, facts,
    library::{self, describe},
    samples::Sampler,
};
use crate::{
    observations::{self, Outcome, Status},
    probe::{self, Progress},
};

/// The limit on events for each GPU in one read. Further events wait for the next tick.
const MAX_EVENTS_PER_READ: usize = 1000;

pub(crate) fn serve() -> io::Result<()> {
    let mut session = None;
    probe::serve(|request: Request, progress| {
        match session.get_or_insert_with(|| Session::open(request.only.as_deref(), progress)) {
            Ok(session) => session.read(request.slow_reads, progress),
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
}

impl Session {
    fn open(only: Option<&[PciAddress]>, progress: &Progress) -> Result<Self, (Status, String)> {
        let nvml = library::load()?;
        progress.step();
        let mut session =
            Self { nvml, gpus: Vec::new(), errors: BTreeMap::new(), unopened_gpus: 0 };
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
                sampler: Sampler::default(),
                lost: None,
            }),
        }
    }

    fn read(&mut self, slow_reads: bool, progress: &Progress) -> Answer {
        let mut answer = Answer::default();
        let mut facts_changed = false;
        for gpu in &mut self.gpus {
            let sample = gpu.sampler.read(&gpu.device, slow_reads);
            let lost = sample.as_ref().err().map(describe);
            facts_changed |= lost != gpu.lost;
            gpu.lost = lost;
            if let Ok(sample) = sample {
                answer.samples.insert(gpu.index, sample);
            }
            answer.xids.extend(gpu.xids());
            if slow_reads {
                progress.step();
            }
        }
        // An Xid may have remapped a row or set a recovery action.
        if slow_reads || facts_changed || !answer.xids.is_empty() {
            answer.facts = Some(self.facts(progress));
        }
        answer
    }

    fn facts(&self, progress: &Progress) -> Outcome<observations::Nvml> {
        let mut found = observations::Nvml {
            driver_version: self.nvml.sys_driver_version().ok(),
            cuda_version: self.nvml.sys_cuda_driver_version().ok(),
            errors: self.errors.clone(),
            unopened_gpus: self.unopened_gpus,
            ..observations::Nvml::default()
        };
        for gpu in &self.gpus {
            let facts = facts::read(&gpu.device, &mut found);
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
    fn xids(&self) -> impl Iterator<Item = (String, u32)> {
        let events = std::iter::from_fn(|| self.events.as_ref()?.wait(0).ok());
        events.take(MAX_EVENTS_PER_READ).filter_map(|event| match event.event_data? {
            XidError::Value(code) => Some((self.bus_id.clone()?, code.try_into().ok()?)),
            XidError::Unknown => None,
        })
    }
}
