//! Decodes a driver's bytes into values. Input of any length is safe.

use gpuinv_model::Value;

use super::names::{self, Names};

const SIZE_T: usize = size_of::<usize>();
const ROUNDED_DIVIDE_SQRT: u64 = 0x80;
/// A `cl_name_version`: the version, then a name of 64 bytes.
const NAME_VERSION_BYTES: usize = 68;
/// A `cl_queue_family_properties_intel` with its padding.
const QUEUE_FAMILY_BYTES: usize = 88;

#[derive(Clone, Copy)]
pub(super) enum Decoder {
    Text,
    /// Text that is a list with this separator.
    Words(char),
    Bool,
    /// An unsigned integer of 32 or 64 bits.
    Count,
    Hex,
    /// An array of `size_t`.
    Sizes,
    /// An array of `cl_uint`.
    Counts,
    /// A `cl_version`.
    Version,
    NamedVersions,
    Choice(Names),
    /// An array of choices, each of this many bytes.
    Choices(usize, Names),
    /// A bit field, with a name for each mask.
    Flags(Names),
    /// Floating-point flags, without the one that is defined for single precision only.
    OtherPrecision,
    Uuid,
    Luid,
    KhrAddress,
    AmdAddress,
    /// Which of the six kinds of dot product are accelerated.
    DotProducts,
    QueueFamilies,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Decoded {
    /// As `clinfo --raw` spells it.
    pub raw: String,
    pub value: Value,
}

impl Decoded {
    fn new(raw: impl ToString, value: impl Into<Value>) -> Self {
        Self { raw: raw.to_string(), value: value.into() }
    }

    fn text(text: String) -> Self {
        Self::new(&text, text.trim())
    }

    fn list(items: impl IntoIterator<Item = Self>, separator: &str) -> Self {
        let (raw, values): (Vec<_>, _) = items.into_iter().map(|it| (it.raw, it.value)).unzip();
        Self::new(raw.join(separator), Value::List(values))
    }
}

impl Decoder {
    pub(super) fn decode(self, bytes: &[u8]) -> Result<Decoded, String> {
        self.try_decode(bytes)
            .ok_or_else(|| format!("the driver's answer of {} bytes is malformed", bytes.len()))
    }

    fn try_decode(self, bytes: &[u8]) -> Option<Decoded> {
        let number = || unsigned(bytes);
        let each = |size: usize, decoder: Self| -> Option<Vec<Decoded>> {
            let items = bytes.len().is_multiple_of(size).then(|| bytes.chunks(size))?;
            items.map(|item| decoder.try_decode(item)).collect()
        };
        Some(match self {
            Self::Text => Decoded::text(text(bytes)),
            Self::Words(separator) => {
                let text = text(bytes);
                let words = text.split(separator).map(str::trim).filter(|word| !word.is_empty());
                Decoded::new(&text, words.collect::<Value>())
            }
            Self::Bool if number()? == 0 => Decoded::new("CL_FALSE", false),
            Self::Bool => Decoded::new("CL_TRUE", true),
            Self::Count => match i64::try_from(number()?) {
                Ok(count) => Decoded::new(count, count),
                Err(_) => Decoded::new(number()?, number()? as f64),
            },
            Self::Hex => Decoded::text(hex(number()?)),
            Self::Sizes => Decoded::list(each(SIZE_T, Self::Count)?, " "),
            Self::Counts => Decoded::list(each(4, Self::Count)?, " "),
            Self::Version => Decoded::new(hex(number()?), version(number()?)),
            Self::NamedVersions => {
                let (items, []) = bytes.as_chunks() else { return None };
                Decoded::list(items.iter().map(named_version).collect::<Option<Vec<_>>>()?, " ")
            }
            Self::Choice(names) => {
                let number = number()?;
                let name = names.iter().find(|(known, _)| *known == number);
                Decoded::text(name.map_or_else(|| hex(number), |(_, name)| (*name).to_owned()))
            }
            Self::Choices(size, names) => Decoded::list(each(size, Self::Choice(names))?, " | "),
            Self::Flags(names) => flags(number()?, names),
            Self::OtherPrecision => flags(number()? & !ROUNDED_DIVIDE_SQRT, names::FLOATING_POINT),
            Self::Uuid => hex_groups(bytes, &[4, 2, 2, 2, 6])?,
            Self::Luid => hex_groups(bytes, &[2, 6])?,
            Self::KhrAddress => {
                let (&[domain, bus, device, function], []) = bytes.as_chunks() else { return None };
                let [domain, place @ ..] = [domain, bus, device, function].map(u32::from_ne_bytes);
                pci_address(Some(domain), place)
            }
            Self::AmdAddress => {
                let bytes: &[u8; 24] = bytes.try_into().ok()?;
                let is_pci = unsigned(&bytes[..4])? == 1;
                is_pci.then(|| pci_address(None, [21, 22, 23].map(|at| bytes[at].into())))?
            }
            Self::DotProducts => {
                let answers = each(4, Self::Bool).filter(|answers| answers.len() == 6)?;
                let bit = |(at, answer): (usize, &Decoded)| {
                    u64::from(answer.value == Value::Flag(true)) << at
                };
                flags(answers.iter().enumerate().map(bit).sum(), names::DOT_PRODUCT_KINDS)
            }
            Self::QueueFamilies => {
                let (items, []) = bytes.as_chunks() else { return None };
                Decoded::list(items.iter().map(queue_family).collect::<Option<Vec<_>>>()?, " ")
            }
        })
    }
}

/// Decodes a C string, which may be invalid UTF-8 or lack its final NUL.
pub(crate) fn text(bytes: &[u8]) -> String {
    let before_nul = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(before_nul).trim_start().to_owned()
}

pub(super) fn unsigned(bytes: &[u8]) -> Option<u64> {
    let narrow = bytes.try_into().map(|bytes| u32::from_ne_bytes(bytes).into());
    narrow.or_else(|_| bytes.try_into().map(u64::from_ne_bytes)).ok()
}

/// As C's `%#x`, which gives zero no prefix.
fn hex(number: u64) -> String {
    if number == 0 { "0".to_owned() } else { format!("{number:#x}") }
}

fn version(packed: u64) -> String {
    format!("{}.{}.{}", packed >> 22, packed >> 12 & 0x3ff, packed & 0xfff)
}

fn named_version(item: &[u8; NAME_VERSION_BYTES]) -> Option<Decoded> {
    let (packed, name) = (unsigned(&item[..4])?, text(&item[4..]));
    let value = Value::record([("name", (&name).into()), ("version", version(packed).into())]);
    Some(Decoded::new(format!("{name}:{}", hex(packed)), value))
}

fn queue_family(item: &[u8; QUEUE_FAMILY_BYTES]) -> Option<Decoded> {
    let (count, name) = (unsigned(&item[16..20])?, text(&item[20..84]));
    let properties = flags(unsigned(&item[..8])?, names::QUEUE_PROPERTIES);
    // Zero means the default, which is all capabilities.
    let bits = unsigned(&item[8..16]).filter(|&bits| bits != 0);
    let everything = || names::QUEUE_CAPABILITIES.iter().map(|(mask, _)| mask).sum();
    let capabilities = flags(bits.unwrap_or_else(everything), names::QUEUE_CAPABILITIES);
    let raw = format!("{name}:{count}:{}:{}", properties.raw, capabilities.raw);
    let value = Value::record([
        ("name", name.into()),
        ("queues", count.into()),
        ("properties", properties.value),
        ("capabilities", capabilities.value),
    ]);
    Some(Decoded::new(raw, value))
}

/// Lists the names of the set bits. Bits without a name follow as one number.
fn flags(bits: u64, names: Names) -> Decoded {
    let named = names.iter().filter(|(mask, _)| bits & mask != 0);
    let unnamed = names.iter().fold(bits, |left, (mask, _)| left & !mask);
    let mut names: Vec<_> = named.map(|(_, name)| (*name).to_owned()).collect();
    if unnamed != 0 {
        names.push(hex(unnamed));
    }
    Decoded::list(names.into_iter().map(Decoded::text), " | ")
}

fn hex_groups(bytes: &[u8], lengths: &[usize]) -> Option<Decoded> {
    let mut digits = bytes.iter().map(|byte| format!("{byte:02x}"));
    let groups: Vec<String> =
        lengths.iter().map(|&length| digits.by_ref().take(length).collect()).collect();
    (bytes.len() == lengths.iter().sum::<usize>()).then(|| Decoded::text(groups.join("-")))
}

/// clinfo writes an unknown domain as 0; the value leaves it out.
fn pci_address(domain: Option<u32>, [bus, device, function]: [u32; 3]) -> Decoded {
    let place = format!("{bus:02x}:{device:02x}.{function:x}");
    let whole = format!("{:04x}:{place}", domain.unwrap_or(0));
    Decoded::new(format!("PCI-E, {whole}"), if domain.is_some() { whole } else { place })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{
        super::{DEVICE, PLATFORM},
        *,
    };

    fn raw(decoder: Decoder, words: &[u32]) -> String {
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        decoder.decode(&bytes).unwrap().raw
    }

    #[test]
    fn what_only_gpus_answer_has_the_forms_of_clinfo() {
        assert_eq!(raw(Decoder::KhrAddress, &[1, 0xc1, 6, 0]), "PCI-E, 0001:c1:06.0");
        assert_eq!(raw(Decoder::Hex, &[0]), "0");
        assert_eq!(raw(Decoder::Choices(4, names::SEMAPHORE_HANDLES), &[]), "");
        assert_eq!(
            raw(Decoder::Choices(4, names::MEMORY_HANDLES), &[0x2060, 0x7777]),
            "CL_EXTERNAL_MEMORY_HANDLE_OPAQUE_FD_KHR | 0x7777"
        );
        let bytes: Vec<u8> = (0..16).collect();
        let uuid = Decoder::Uuid.decode(&bytes).unwrap();
        assert_eq!(uuid.raw, "00010203-0405-0607-0809-0a0b0c0d0e0f");
        assert_eq!(Decoder::Luid.decode(&bytes[..8]).unwrap().raw, "0001-020304050607");
    }

    #[test]
    fn bits_without_a_name_are_kept() {
        let flags = Decoder::Flags(names::DEVICE_TYPES);
        assert_eq!(raw(flags, &[0x304]), "CL_DEVICE_TYPE_GPU | 0x300");
    }

    #[test]
    fn an_answer_of_the_wrong_size_is_an_error() {
        let error = Decoder::Count.decode(&[1, 2, 3]).unwrap_err();
        assert_eq!(error, "the driver's answer of 3 bytes is malformed");
    }

    proptest! {
        #[test]
        fn any_bytes_give_text_without_nul_or_an_error(bytes in prop::collection::vec(any::<u8>(), 0..180)) {
            for row in PLATFORM.iter().chain(DEVICE) {
                let text = row.decoder.decode(&bytes).map_or_else(|error| error, |it| it.raw);
                prop_assert!(!text.contains('\0'), "{}", row.name);
            }
        }
    }
}
