//! What Slurm calls a GPU's model, and what a site prefers to call it.

use clap::Args;

#[derive(Args, Default)]
pub(super) struct Types {
    /// Use the type NAME for models with these WORDS in their name, or with NAME itself; the first that fits is used
    #[arg(
        long = "type",
        env = "GPUINV_SLURM_TYPES",
        value_name = "[WORDS=]NAME,...",
        value_delimiter = ',',
        value_parser = parse_short_name
    )]
    short_names: Vec<(String, String)>,
    /// Leave out models with these words in their name, such as a display adapter
    #[arg(long, env = "GPUINV_SLURM_SKIP", value_name = "WORDS,...", value_delimiter = ',')]
    skip: Vec<String>,
}

impl Types {
    pub(super) fn skips(&self, model: &str) -> bool {
        self.skip.iter().any(|words| has_words(model, words))
    }

    /// The type of a whole GPU, or of its partitions of one profile.
    pub(super) fn name(&self, model: &str, profile: Option<&str>) -> String {
        let short = self.short_names.iter().find(|(words, _)| has_words(model, words));
        match (short, profile) {
            (Some((_, name)), Some(profile)) => format!("{name}_{}", spelt(profile)),
            (Some((_, name)), None) => name.clone(),
            (None, _) => detected(model, profile),
        }
    }
}

/// The type that Slurm's AutoDetect would find.
pub(super) fn detected(model: &str, profile: Option<&str>) -> String {
    let model = spelt(model);
    match profile {
        Some(profile) => {
            format!("{}_{}", model.split('-').next().unwrap_or(&model), spelt(profile))
        }
        None => model,
    }
}

/// Whether the words stand whole and together in the name, so that `a10` is not in `a100`. The
/// marks between them do not matter: `rtx4090` is in `RTX 4090`.
pub(super) fn has_words(name: &str, words: &str) -> bool {
    let split = |text: &str| -> Vec<String> {
        let parts = text.split(|c: char| !c.is_ascii_alphanumeric());
        parts.filter(|part| !part.is_empty()).map(str::to_ascii_lowercase).collect()
    };
    let (name, wanted) = (split(name), split(words).concat());
    (0..name.len()).any(|start| {
        let mut rests = name[start..].iter().scan(wanted.as_str(), |rest, word| {
            *rest = rest.strip_prefix(word.as_str())?;
            Some(*rest)
        });
        rests.any(str::is_empty)
    })
}

/// Any other character means something in gres.conf or in `Gres=`.
fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-.+".contains(c)
}

fn spelt(text: &str) -> String {
    let spell = |c: char| if is_allowed(c) { c.to_ascii_lowercase() } else { '_' };
    if text.is_empty() { "unknown".to_owned() } else { text.chars().map(spell).collect() }
}

fn parse_short_name(text: &str) -> Result<(String, String), String> {
    let (words, name) = text.split_once('=').unwrap_or((text, text));
    let (words, name) = (words.trim(), name.trim());
    if words.is_empty() || name.is_empty() || !name.chars().all(is_allowed) {
        return Err("write a type as h100 or as 'RTX 4090=ada', with only letters, digits, '_', \
                    '-', '.' and '+' in its name"
            .to_owned());
    }
    Ok((words.to_owned(), name.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_are_spelt_as_slurm_detects_them() {
        assert_eq!(detected("NVIDIA A100-SXM4-40GB", None), "nvidia_a100-sxm4-40gb");
        assert_eq!(detected("NVIDIA A100-SXM4-40GB", Some("3g.20gb")), "nvidia_a100_3g.20gb");
        assert_eq!(detected("Arc(TM):4,#\nFile=", None), "arc_tm__4___file_");
    }

    #[test]
    fn only_whole_words_match() {
        assert!(has_words("NVIDIA A100-SXM4-40GB", "a100"));
        assert!(has_words("NVIDIA GeForce RTX 4090", "rtx4090"));
        for words in ["a10", "100", "a100_40gb", "", "-"] {
            assert!(!has_words("NVIDIA A100-SXM4-40GB", words), "{words}");
        }
    }
}
