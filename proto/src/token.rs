//! A bearer token: a secret, and perhaps the fingerprint of the authority that its server's certificate is from.

use std::{fmt, fs::File, io::Read, path::Path, str::FromStr};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};

/// Where in its data folder a server leaves the first admin token.
pub const ADMIN_TOKEN_FILE: &str = "admin.token";

const PREFIX: &str = "gpuinv_";

pub type Sha256 = [u8; 32];

pub fn sha256(bytes: &[u8]) -> Sha256 {
    let mut hash = [0; 32];
    hash.copy_from_slice(digest(&SHA256, bytes).as_ref());
    hash
}

/// It has no `Display`, and its `Debug` hides it, so that it reaches no log by accident.
#[derive(Clone, PartialEq, Eq)]
pub struct Token {
    secret: [u8; 32],
    pub authority: Option<Sha256>,
}

impl Token {
    pub fn generate(authority: Option<Sha256>) -> Result<Self, String> {
        let mut secret = [0; 32];
        aws_lc_rs::rand::fill(&mut secret).map_err(|_| "the system gives no random numbers")?;
        Ok(Self { secret, authority })
    }

    /// Another secret, which is always the same for this token and name.
    pub fn derive(&self, name: &str) -> Self {
        Self { secret: sha256(&[&self.secret, name.as_bytes()].concat()), ..*self }
    }

    /// The token that a flag gives, or else that in a file.
    pub fn given(text: Option<&str>, file: Option<&Path>) -> Result<Option<Self>, String> {
        match (text.filter(|text| !text.is_empty()), file) {
            (Some(text), _) => text.parse().map(Some).map_err(|why| format!("the token is {why}")),
            (None, file) => file.map(Self::read).transpose(),
        }
    }

    pub fn read(path: &Path) -> Result<Self, String> {
        if path.to_string_lossy().parse::<Self>().is_ok() {
            return Err(
                "--token-file takes a file's name, and was given a token; set GPUINV_TOKEN to it instead".to_owned()
            );
        }
        let mut text = String::new();
        let read = File::open(path).and_then(|file| file.take(4096).read_to_string(&mut text));
        read.map_err(|error| format!("cannot read a token from {}: {error}", path.display()))?;
        text.parse().map_err(|why| format!("{} holds {why}", path.display()))
    }

    /// What a server stores. The secret is random, so a plain hash is enough.
    pub fn hash(&self) -> Sha256 {
        sha256(&self.secret)
    }

    pub fn reveal(&self) -> String {
        let authority =
            self.authority.map(|fingerprint| format!(".{}", BASE64.encode(fingerprint)));
        format!("{PREFIX}{}{}", BASE64.encode(self.secret), authority.unwrap_or_default())
    }
}

impl FromStr for Token {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = |part: &str| BASE64.decode(part).ok()?.try_into().ok();
        let read = |body: &str| match body.split_once('.') {
            Some((secret, authority)) => {
                Some(Self { secret: bytes(secret)?, authority: Some(bytes(authority)?) })
            }
            None => Some(Self { secret: bytes(body)?, authority: None }),
        };
        let body = text
            .trim_start_matches('\u{feff}')
            .trim()
            .trim_matches(['"', '\''])
            .strip_prefix(PREFIX);
        body.and_then(read)
            .ok_or_else(|| format!("no whole token; copy all of it, from '{PREFIX}' on"))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_read_back_whole_or_not_at_all() {
        let token = Token::generate(Some([7; 32])).unwrap();
        let text = token.reveal();
        assert_eq!(format!("\u{feff} {text}\r\n").parse(), Ok(token.clone()));
        let without_authority = text.find('.').unwrap();
        for length in (0..text.len()).filter(|&length| length != without_authority) {
            assert!(text[..length].parse::<Token>().is_err(), "{length}");
        }
        assert!(!format!("{token:?}").contains(&text[PREFIX.len()..without_authority]));
    }
}
