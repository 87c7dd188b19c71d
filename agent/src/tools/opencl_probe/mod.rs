//! The probe that `opencl` and `check` share. This file is the parent's side: it finds the
//! installed platforms, and sends requests about their devices.

mod child;
pub(crate) mod kernels;
mod loader;
pub(crate) mod options;

use std::time::Duration;

use child::{Overview, Request, Task};
pub(crate) use child::{ROLE, find_device, serve};
use futures_util::future::join_all;
use kernels::{CheckResult, KernelSource};
use serde::de::DeserializeOwned;

use crate::{
    observations::Outcome,
    probe::Probe,
    sources::opencl::{
        icd::{self, Icd},
        properties::{Answer, Answers, PLATFORM},
    },
};

#[derive(Default)]
pub(crate) struct InstalledPlatforms {
    pub platforms: Vec<Platform>,
    pub loader: Answers,
    /// Drivers that crashed, hung or failed.
    pub failures: Vec<String>,
    /// Why the other drivers have no platform.
    pub notes: Vec<String>,
}

pub(crate) struct Platform {
    pub name: String,
    pub properties: Answers,
    /// The number of devices, or why they could not be listed.
    pub device_count: Result<usize, String>,
    pub driver: Icd,
    /// The platform's position among the platforms of its driver.
    position: usize,
    probe: Probe,
}

impl InstalledPlatforms {
    pub(crate) async fn read(time_limit: Duration) -> Self {
        let drivers = icd::installed();
        let overviews = join_all(drivers.iter().map(|driver| async move {
            let mut probe = driver.probe(ROLE, time_limit);
            let answer = probe.ask::<Outcome<Overview>>(&Request::Overview).await;
            probe.close();
            answer.unwrap_or_else(|error| error.outcome(&driver.to_string()))
        }));
        let mut all = Self::default();
        all.failures.extend(icd::excess());
        for (driver, Outcome { status, reason, found, .. }) in drivers.iter().zip(overviews.await) {
            if status.is_failure() {
                all.failures.extend(reason);
                continue;
            }
            if let Some(reason) = reason
                && !all.notes.contains(&reason)
            {
                all.notes.push(reason);
            }
            all.loader = found.loader;
            let platforms = found.platforms.into_iter().enumerate();
            all.platforms.extend(platforms.map(|(position, platform)| {
                Platform {
                    name: (platform.properties.raw(PLATFORM, "CL_PLATFORM_NAME"))
                        .map_or("unnamed".to_owned(), |name| name.trim().to_owned()),
                    properties: platform.properties,
                    device_count: platform.device_count,
                    driver: driver.clone(),
                    position,
                    probe: driver.probe(ROLE, time_limit),
                }
            }));
        }
        all.notes.extend(icd::unregistered_nvidia_hint(&drivers));
        all
    }
}

impl Platform {
    pub(crate) async fn device_properties(&mut self, device: usize) -> Result<Answers, String> {
        let mut answers: Answers = self.ask(device, Task::Properties).await?;
        for (name, id) in answers.kernel_queries() {
            let answer = self.ask::<Answer>(device, Task::KernelProperty(id)).await;
            answers.insert(name, answer.flatten());
        }
        // The context is freed only when the child exits.
        self.probe.close();
        Ok(answers)
    }

    /// Checks one device. Returns its name and the result.
    pub(crate) async fn check(
        &mut self,
        device: usize,
        source: Option<KernelSource>,
    ) -> (Option<String>, CheckResult) {
        let (name, outcome) = match self.ask(device, Task::Name).await {
            Ok(name) => (name, self.ask(device, Task::Check(source)).await),
            Err(error) => (None, Err(error)),
        };
        self.probe.close();
        (name, outcome.unwrap_or_else(CheckResult::failure))
    }

    async fn ask<A: DeserializeOwned>(&mut self, device: usize, task: Task) -> Result<A, String> {
        let request = Request::Device { platform: self.position, device, task };
        let answer = self.probe.ask(&request).await;
        answer.unwrap_or_else(|error| Err(format!("{} {error}", self.driver)))
    }
}
