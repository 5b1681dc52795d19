//! Where a gateway keeps its data.

use std::fmt;
use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use secrecy::{ExposeSecret, SecretString};
use url::form_urlencoded;
use usher_router_config::Mistake;

const POSTGRES: [&str; 2] = ["postgres", "postgresql"];
pub(crate) const REDIS: [&str; 6] =
    ["redis", "rediss", "valkey", "valkeys", "redis+sentinel", "rediss+sentinel"];

/// Where a policy keeps its data.
#[derive(Debug, Clone)]
pub struct Storage {
    /// The SQLite file, unless there is `postgres`.
    pub path: PathBuf,
    /// The database that replicas share.
    pub postgres: Option<StoreUrl>,
    /// The folder of local files, unless it is beside the SQLite file.
    pub state: Option<PathBuf>,
    /// The zone of reports by day.
    pub timezone: TimeZone,
    /// The audit log's key, if it is not the one that Usher makes.
    pub audit_key: Option<PathBuf>,
}

/// The SQLite file, the URL and the state folder that `storage` and `state` name.
pub(crate) fn locate(
    storage: Option<&str>,
    state: Option<&str>,
    folder: &Path,
) -> Result<(PathBuf, Option<StoreUrl>, Option<PathBuf>), Mistake> {
    let name = storage.unwrap_or("usher.db");
    if let Some(url) = StoreUrl::postgres(name, folder) {
        return Ok((PathBuf::new(), Some(url), Some(folder.join(state.unwrap_or("usher.state")))));
    }
    if name.contains("://") || name.trim().is_empty() || name == ":memory:" {
        let cause = "expected the path of a SQLite file, or a postgres:// URL";
        return Err(Mistake::new(&["storage"], cause));
    }
    Ok((folder.join(name), None, state.map(|name| folder.join(name))))
}

/// A database's URL. It prints without its password and options.
#[derive(Clone)]
pub struct StoreUrl {
    text: SecretString,
    folder: PathBuf,
}

impl StoreUrl {
    /// `None` unless `text` is such a URL. The files that it names are relative to `folder`.
    pub fn postgres(text: &str, folder: &Path) -> Option<Self> {
        Self::new(text, &POSTGRES, folder)
    }

    pub(crate) fn new(text: &str, schemes: &[&str], folder: &Path) -> Option<Self> {
        let (scheme, rest) = text.trim().split_once("://")?;
        let scheme = scheme.to_ascii_lowercase();
        let text = schemes.contains(&scheme.as_str()).then(|| format!("{scheme}://{rest}"))?;
        Some(Self { text: text.into(), folder: folder.to_owned() })
    }

    /// The URL without these options, which must not be logged, and their values.
    pub fn split<const N: usize>(&self, names: [&str; N]) -> (String, [Option<String>; N]) {
        let text = self.text.expose_secret();
        let (base, query) = text.split_once('?').unwrap_or((text, ""));
        let value = |name| form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name);
        let is_other = |pair: &&str| !names.contains(&pair.split('=').next().unwrap_or_default());
        let others: Vec<_> = query.split('&').filter(is_other).collect();
        let rest = format!("{base}?{}", others.join("&")).trim_end_matches('?').to_owned();
        (rest, names.map(|name| Some(value(name)?.1.into_owned())))
    }

    /// A file that one of its options names.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }
}

impl PartialEq for StoreUrl {
    fn eq(&self, other: &Self) -> bool {
        self.text.expose_secret() == other.text.expose_secret()
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, rest) = self.text.expose_secret().split_once("://").unwrap_or_default();
        // A password may hold a `?` or an `@` that should have been escaped, and so may an option.
        let (before_options, options) = rest.split_once('?').unwrap_or((rest, ""));
        let place = before_options.rsplit('@').next().filter(|_| !options.contains('@'));
        write!(f, "{scheme}://{}", place.unwrap_or("…"))
    }
}

impl fmt::Debug for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn options_are_taken_out_and_the_rest_kept() {
        let text = "Postgres://u:p@h/db?sslmode=require&options=-c%20x&sslrootcert=a%20b.pem";
        let url = StoreUrl::postgres(text, Path::new("")).unwrap();
        let values = [Some("a b.pem".to_owned()), Some("require".to_owned()), None];
        let rest = "postgres://u:p@h/db?options=-c%20x".to_owned();
        assert_eq!(url.split(["sslrootcert", "sslmode", "sslkey"]), (rest, values));
        assert_eq!(url.to_string(), "postgres://h/db");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_part_of_a_password_is_printed(password in "[Z@?:/&=#]{1,12}") {
            for text in [format!("postgres://u:{password}@h/db"), format!("postgres://h/db?password={password}")] {
                prop_assert!(!StoreUrl::postgres(&text, Path::new("")).unwrap().to_string().contains('Z'));
            }
        }
    }
}
