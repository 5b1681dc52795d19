//! Reads `redis+sentinel://[user:password@]host[:port],…/master[/database]`.

use url::Url;

use crate::StoreUrl;

/// The options of a Redis URL that Usher itself reads.
pub const REDIS_OPTIONS: [&str; 5] =
    ["ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "sentinel_username", "sentinel_password"];
const USUAL_PORT: u16 = 26379;

/// Where to ask for a Redis master. It must not be logged.
pub struct Sentinels {
    /// A plain Redis URL for each.
    pub urls: Vec<String>,
    /// The name under which they watch it.
    pub master: String,
    /// A plain Redis URL with the master's credentials and database, but not its host.
    pub master_url: String,
}

impl Sentinels {
    /// `None` for a server's own URL. An error quotes nothing, since any part may be a password.
    pub fn of(url: &StoreUrl) -> Result<Option<Self>, &'static str> {
        let (text, _) = url.split(REDIS_OPTIONS);
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let Some(scheme) = scheme.strip_suffix("+sentinel") else { return Ok(None) };
        let (credentials, place) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
        if credentials.contains(['/', '?', '#']) {
            return Err("write a password's `/`, `?` and `#` as %2F, %3F and %23");
        }
        if place.contains(['?', '&', '=']) {
            return Err(
                "after a `?`, the options are sentinel_username, sentinel_password, ssl_ca_certs, ssl_certfile and ssl_keyfile",
            );
        }
        let no_master = "the hosts must be followed by the master's name, such as /mymaster";
        let (hosts, path) = place.trim_end_matches('/').split_once('/').ok_or(no_master)?;
        let (master, database) = path.split_once('/').unwrap_or((path, "0"));
        let database: u16 = database
            .parse()
            .map_err(|_| "the database, after the master's name, must be a number")?;
        let sentinel = |host: &str| {
            let url = Url::parse(&format!("{scheme}://{}", host.trim())).ok()?;
            Some(format!("{scheme}://{}:{}", url.host_str()?, url.port().unwrap_or(USUAL_PORT)))
        };
        let urls: Option<_> = hosts.split(',').map(sentinel).collect();
        Ok(Some(Self {
            urls: urls.ok_or("each Sentinel must be a host, or a host and a port number")?,
            master: Some(master).filter(|name| !name.is_empty()).ok_or(no_master)?.to_owned(),
            master_url: format!("{scheme}://{credentials}master/{database}"),
        }))
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::storage::REDIS;

    fn read(rest: &str) -> Result<Sentinels, &'static str> {
        let url = StoreUrl::new(&format!("redis+sentinel://{rest}"), &REDIS, Path::new(""));
        Sentinels::of(&url.unwrap()).map(Option::unwrap)
    }

    #[test]
    fn a_url_is_taken_apart() {
        let found = read(":p%2F@a, [::1]:7/rates/2?sentinel_password=s").unwrap();
        assert_eq!(found.urls, ["redis://a:26379", "redis://[::1]:7"]);
        assert_eq!([found.master, found.master_url], ["rates", "redis://:p%2F@master/2"]);
    }

    #[test]
    fn a_mistake_names_its_part() {
        for (rest, part) in [
            ("a:1", "master's name"),
            ("a:x/m", "port"),
            ("a,/m", "host"),
            ("a/m/zero", "database"),
            (":p/q@a/m", "%2F"),
            ("a/m?sentinel_pasword=s", "options"),
            ("a/m&sentinel_password=s", "options"),
        ] {
            assert!(read(rest).err().unwrap().contains(part), "{rest}");
        }
    }
}
