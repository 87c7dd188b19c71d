//! What can be changed: how a value is written, which values a GPU takes, and how one is applied.

use nvml_wrapper::{Device, error::NvmlError};
use serde::{Deserialize, Serialize};

use super::{
    Reading,
    calls::{self, Answer},
    readers::*,
};

/// NVML states no range for the shutdown threshold. No GPU is rated for more than this.
const MAX_SHUTDOWN_CELSIUS: u32 = 110;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Setting {
    GraphicsTarget,
    MemoryTarget,
    /// The lower end of the range that this kind of clock is locked to.
    Floor(u32),
    Ceiling(u32),
    PowerLimit,
    Threshold(u32),
    Ecc,
    OperationMode,
    ClearEccCounts(u32),
}

/// A value to set, in the feature's unit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Target {
    Default,
    One(f64),
    /// Both ends of a locked clock.
    Span(f64, f64),
}

/// The values that one GPU accepts.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Allowed {
    Range(f64, f64),
    /// A list of values, sorted from the lowest up.
    OneOf(Vec<u32>),
}

impl Setting {
    /// Describes the values that [`Setting::parse`] accepts.
    pub(crate) fn forms(self) -> &'static str {
        match self {
            Self::GraphicsTarget | Self::MemoryTarget => "a whole number of MHz, or default",
            Self::Floor(_) | Self::Ceiling(_) => "a whole number of MHz, LOW-HIGH, or default",
            Self::PowerLimit => "a number of watts, or default",
            Self::Threshold(_) => "a whole number of °C",
            Self::Ecc => "on, off or default",
            Self::OperationMode => "all_on, compute or low_dp",
            Self::ClearEccCounts(_) => "1",
        }
    }

    pub(crate) fn parse(self, typed: &str, unit: &str) -> Option<Target> {
        let text = typed.trim().to_lowercase();
        let number = |text: &str| {
            let unit = unit.trim_start_matches('°').to_lowercase();
            let digits = text.trim().strip_suffix(&unit).unwrap_or(text).trim_end_matches('°');
            let number = digits.trim().parse::<f64>().ok().filter(|number| number.is_finite())?;
            (self == Self::PowerLimit || number.fract() == 0.0).then_some(number)
        };
        let one = || number(&text).map(Target::One);
        let default = (text == "default").then_some(Target::Default);
        let span = || {
            let (low, high) = text.split_once('-')?;
            let (low, high) = (number(low)?, number(high)?);
            (low <= high).then_some(Target::Span(low, high))
        };
        let switch = match text.as_str() {
            "1" | "on" | "true" | "yes" | "enabled" => Some(Target::One(1.0)),
            "0" | "off" | "false" | "no" | "disabled" => Some(Target::One(0.0)),
            _ => None,
        };
        let mode = (0u8..)
            .zip(OPERATION_MODES)
            .find(|(at, name)| **name == text || at.to_string() == text);
        match self {
            Self::GraphicsTarget | Self::MemoryTarget | Self::PowerLimit => one().or(default),
            Self::Floor(_) | Self::Ceiling(_) => one().or_else(span).or(default),
            Self::Threshold(_) => one(),
            Self::Ecc => switch.or(default),
            Self::OperationMode => mode.map(|(at, _)| Target::One(at.into())),
            Self::ClearEccCounts(_) => switch.filter(|it| *it == Target::One(1.0)),
        }
    }

    /// Converts a target to the form in which the feature is read.
    pub(crate) fn reading(self, target: Target) -> Reading {
        match (self, target) {
            (_, Target::Default) => Reading::Text("default".to_owned()),
            (_, Target::Span(low, high)) => Reading::Text(format!("{low}-{high}")),
            (Self::PowerLimit, Target::One(watts)) => Reading::Number(watts),
            (Self::Ecc, Target::One(mode)) => flag(mode as u32),
            (Self::OperationMode, Target::One(mode)) => named(mode as u32, OPERATION_MODES),
            (_, Target::One(number)) => count(number as u32),
        }
    }

    /// A note on a side effect that a user might not expect.
    pub(crate) fn remark(self, target: Target) -> Option<&'static str> {
        match (self, target) {
            (Self::Ecc, _) => Some("takes effect at the next reset"),
            (Self::OperationMode, _) => Some("takes effect at the next reboot"),
            (Self::GraphicsTarget | Self::MemoryTarget, Target::Default) => {
                Some("resets both application clocks")
            }
            (Self::MemoryTarget, _) => Some("the graphics target moves to the nearest that fits"),
            (Self::Floor(_) | Self::Ceiling(_), Target::One(_)) => {
                Some("one number frees the other end; LOW-HIGH locks both")
            }
            (Self::ClearEccCounts(_), _) => Some("cannot be undone"),
            _ => None,
        }
    }

    /// Reads the allowed values. Fails if the GPU lacks the setting, so that a dry run shows that
    /// too.
    pub(super) fn allowed(self, gpu: &Device) -> Answer<Allowed> {
        let range = |(low, high): (u32, u32)| Allowed::Range(low.into(), high.into());
        Ok(match self {
            Self::GraphicsTarget => {
                Allowed::OneOf(calls::graphics_clocks(gpu, calls::clock(gpu, MEMORY, APP_TARGET)?)?)
            }
            Self::MemoryTarget => Allowed::OneOf(calls::memory_clocks(gpu)?),
            Self::Floor(kind) | Self::Ceiling(kind) => range(clock_range(gpu, kind)?),
            Self::PowerLimit => {
                let limits = gpu.power_management_limit_constraints()?;
                let watts = |milliwatts| f64::from(milliwatts) / 1000.0;
                Allowed::Range(watts(limits.min_limit), watts(limits.max_limit))
            }
            Self::Threshold(kind) => range(threshold_range(gpu, kind)?),
            Self::Ecc => calls::ecc_mode(gpu).map(|_| range((0, 1)))?,
            Self::OperationMode => calls::operation_mode(gpu).map(|_| range((0, 2)))?,
            Self::ClearEccCounts(_) => calls::ecc_mode(gpu).map(|_| range((1, 1)))?,
        })
    }

    pub(super) fn apply(self, gpu: &Device, target: Target) -> Answer<()> {
        let lock = |kind, low: f64, high: f64| match kind {
            MEMORY => calls::lock_memory_clocks(gpu, low as u32, high as u32),
            _ => calls::lock_gpu_clocks(gpu, low as u32, high as u32),
        };
        match (self, target) {
            (Self::GraphicsTarget | Self::MemoryTarget, Target::Default) => {
                calls::reset_application_clocks(gpu)
            }
            (Self::GraphicsTarget, Target::One(mhz)) => calls::set_application_clocks(
                gpu,
                calls::clock(gpu, MEMORY, APP_TARGET)?,
                mhz as u32,
            ),
            (Self::MemoryTarget, Target::One(mhz)) => {
                let now = calls::clock(gpu, GRAPHICS, APP_TARGET)?;
                let fitting = calls::graphics_clocks(gpu, mhz as u32)?.into_iter();
                let nearest = fitting.min_by_key(|clock| clock.abs_diff(now)).unwrap_or(now);
                calls::set_application_clocks(gpu, mhz as u32, nearest)
            }
            (Self::Floor(kind) | Self::Ceiling(kind), Target::Default) => match kind {
                MEMORY => calls::unlock_memory_clocks(gpu),
                _ => calls::unlock_gpu_clocks(gpu),
            },
            (Self::Floor(kind) | Self::Ceiling(kind), Target::Span(low, high)) => {
                lock(kind, low, high)
            }
            // NVML does not report the current lock, only the range of the current performance
            // level. Keeping the other end of that range could pin a GPU to its idle clocks.
            (Self::Floor(kind), Target::One(low)) => {
                lock(kind, low, clock_range(gpu, kind)?.1.into())
            }
            (Self::Ceiling(kind), Target::One(high)) => {
                lock(kind, clock_range(gpu, kind)?.0.into(), high)
            }
            (Self::PowerLimit, Target::Default) => {
                calls::set_power_limit(gpu, gpu.power_management_limit_default()?)
            }
            (Self::PowerLimit, Target::One(watts)) => {
                calls::set_power_limit(gpu, (watts * 1000.0).round() as u32)
            }
            (Self::Threshold(kind), Target::One(celsius)) => {
                calls::set_threshold(gpu, kind, celsius as u32)
            }
            (Self::Ecc, Target::Default) => calls::set_ecc_mode(gpu, calls::default_ecc_mode(gpu)?),
            (Self::Ecc, Target::One(mode)) => calls::set_ecc_mode(gpu, mode as u32),
            (Self::OperationMode, Target::One(mode)) => calls::set_operation_mode(gpu, mode as u32),
            (Self::ClearEccCounts(counter), Target::One(_)) => {
                calls::clear_ecc_counts(gpu, counter)
            }
            _ => Err(NvmlError::InvalidArg),
        }
    }
}

/// The lowest and the highest clock of this kind that the GPU supports, at any memory clock.
fn clock_range(gpu: &Device, kind: u32) -> Answer<(u32, u32)> {
    let mut clocks = calls::memory_clocks(gpu)?;
    if kind != MEMORY {
        let each = clocks.iter().map(|&memory| calls::graphics_clocks(gpu, memory));
        clocks = each.collect::<Answer<Vec<_>>>()?.concat();
    }
    let ends = clocks.iter().copied().min().zip(clocks.iter().copied().max());
    ends.ok_or(NvmlError::NotSupported)
}

fn threshold_range(gpu: &Device, kind: u32) -> Answer<(u32, u32)> {
    let threshold = |kind| calls::threshold(gpu, kind);
    threshold(kind)?;
    Ok(match kind {
        ACOUSTIC => (threshold(ACOUSTIC_MIN)?, threshold(ACOUSTIC_MAX)?),
        SHUTDOWN => (threshold(SLOWDOWN).unwrap_or(1), MAX_SHUTDOWN_CELSIUS),
        _ => (1, threshold(SHUTDOWN).unwrap_or(MAX_SHUTDOWN_CELSIUS)),
    })
}

impl Allowed {
    /// Checks that the target is allowed. The error names values that are.
    pub(crate) fn check(&self, target: Target) -> Result<(), String> {
        match (self, target) {
            (_, Target::Default) => Ok(()),
            (_, Target::Span(low, high)) => {
                self.check(Target::One(low)).and(self.check(Target::One(high)))
            }
            (&Self::Range(low, high), Target::One(value)) if (low..=high).contains(&value) => {
                Ok(())
            }
            (Self::Range(low, high), _) => Err(format!("it takes {low} to {high}")),
            (Self::OneOf(values), Target::One(value)) => {
                let above = values.partition_point(|&it| f64::from(it) < value);
                if values.get(above).is_some_and(|&it| f64::from(it) == value) {
                    return Ok(());
                }
                let near = values.iter().take(above + 1).skip(above.saturating_sub(1));
                let near: Vec<_> = near.map(u32::to_string).collect();
                Err(format!("the nearest that it takes is {}", near.join(" or ")))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use gpuinv_model::docs;

    use super::*;
    use crate::tools::features::FEATURES;

    #[test]
    fn the_manual_lists_what_can_be_set() {
        let mut rows: Vec<[String; 3]> = Vec::new();
        for feature in FEATURES {
            let Some(setting) = feature.setting else { continue };
            let name = format!("`{}`", feature.name);
            let (forms, remark) =
                (setting.forms(), setting.remark(Target::One(1.0)).unwrap_or_default());
            match rows.iter_mut().find(|row| row[1..] == [forms, remark]) {
                Some([names, ..]) => *names += &format!(", {name}"),
                None => rows.push([name, forms.to_owned(), remark.to_owned()]),
            }
        }
        let table = docs::table(["Features", "Value", "Note"], rows);
        docs::keep_current("node-commands.md", "settings", &table);
    }

    #[test]
    fn values_may_carry_their_own_unit_but_no_other() {
        assert_eq!(Setting::PowerLimit.parse(" 312.5 W", "W"), Some(Target::One(312.5)));
        assert_eq!(Setting::Threshold(ACOUSTIC).parse("80°C", "°C"), Some(Target::One(80.0)));
        assert_eq!(
            Setting::Floor(GRAPHICS).parse("900-1200MHz", "MHz"),
            Some(Target::Span(900.0, 1200.0))
        );
        for typed in ["300mW", "0.3kW", "3,5", "nan", "inf", "", "200-300"] {
            assert!(Setting::PowerLimit.parse(typed, "W").is_none(), "{typed}");
        }
        for typed in ["1.5", "1200-900", "1.2GHz"] {
            assert!(Setting::Floor(GRAPHICS).parse(typed, "MHz").is_none(), "{typed}");
        }
        assert!(Setting::ClearEccCounts(VOLATILE).parse("0", "").is_none());
    }

    #[test]
    fn a_refused_clock_comes_with_its_neighbours() {
        let check = |mhz| Allowed::OneOf(vec![345, 360, 375]).check(Target::One(mhz));
        assert_eq!(check(360.0), Ok(()));
        assert_eq!(check(350.0).unwrap_err(), "the nearest that it takes is 345 or 360");
        assert_eq!(check(-1.0).unwrap_err(), "the nearest that it takes is 345");
        assert_eq!(check(9e9).unwrap_err(), "the nearest that it takes is 375");
    }
}
