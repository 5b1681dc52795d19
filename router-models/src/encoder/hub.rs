//! Downloads from the Hugging Face hub into the cache that its own clients use.
//!
//! Once a model's files are there, the network is never touched.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use indicatif::{ProgressBar, ProgressStyle};
use reqwest::blocking::{Client, Response};
use reqwest::redirect::Policy;
use reqwest::{Method, StatusCode};

use super::{Downloads, EncoderError, http_client, root_cause};

const BAR: &str = "{msg} {wide_bar} {bytes}/{total_bytes} ({eta})";

pub(super) struct HubModel {
    name: String,
    folder: PathBuf,
    revision: String,
    downloads: Downloads,
}

pub(super) enum HubError {
    /// A file is missing, and downloads are not allowed.
    NotOnDisk,
    Failed(String),
}

impl<T: Into<String>> From<T> for HubError {
    fn from(cause: T) -> Self {
        Self::Failed(cause.into())
    }
}

impl HubError {
    pub(super) fn of_model(self, model: &str) -> EncoderError {
        match self {
            Self::NotOnDisk => EncoderError::NotOnDisk,
            Self::Failed(cause) => EncoderError::Load { model: model.to_owned(), cause },
        }
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_offline() -> bool {
    let is_true = |value: String| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase());
    variable("HF_HUB_OFFLINE").is_some_and(is_true)
}

fn cache_folder() -> Option<PathBuf> {
    let user_cache = || {
        variable("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".cache")))
    };
    let home = || {
        variable("HF_HOME").map(PathBuf::from).or_else(|| Some(user_cache()?.join("huggingface")))
    };
    variable("HF_HUB_CACHE").map(PathBuf::from).or_else(|| Some(home()?.join("hub")))
}

fn is_plain(segment: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    !segment.is_empty() && !segment.starts_with('.') && segment.chars().all(is_allowed)
}

impl HubModel {
    pub(super) fn open(name: &str, downloads: Downloads) -> Result<Self, HubError> {
        if name.split('/').count() > 2 || !name.split('/').all(is_plain) {
            return Err(
                "there is no such folder, and it is not a hub name like `owner/model`".into()
            );
        }
        let cache = cache_folder().ok_or("there is no home folder to keep it in; set HF_HOME")?;
        let folder = cache.join(format!("models--{}", name.replace('/', "--")));
        let mut model =
            Self { name: name.to_owned(), folder, revision: "main".to_owned(), downloads };
        let reference = model.folder.join("refs/main");
        if let Ok(revision) = fs::read_to_string(&reference) {
            model.revision = revision.trim().to_owned();
            return Ok(model);
        }

        model.check_downloads()?;
        // Pinning the commit first keeps the files consistent if the model changes meanwhile.
        let response = model.request(Method::HEAD, "config.json", Policy::none())?;
        if response.status().is_client_error() || response.status().is_server_error() {
            let status = response.status();
            return Err(format!("there is no such folder, and the hub answered {status}").into());
        }
        let commit = response.headers().get("x-repo-commit").and_then(|value| value.to_str().ok());
        model.revision = commit.filter(|commit| is_plain(commit)).unwrap_or("main").to_owned();
        save(&reference, model.revision.as_bytes())
            .map_err(|error| cannot_save(&reference, &error))?;
        Ok(model)
    }

    /// The file's path in the cache, or `None` if the model has no such file.
    pub(super) fn file(&self, file: &str) -> Result<Option<PathBuf>, HubError> {
        let [path, absence] = ["snapshots", ".no_exist"]
            .map(|kind| self.folder.join(kind).join(&self.revision).join(file));
        // An earlier release kept whatever the hub's address answered.
        let is_known = || {
            File::open(&path).is_ok_and(|file| !is_web_page(&mut BufReader::new(file)))
                || absence.is_file()
        };
        if !is_known() {
            self.check_downloads()?;
            // Processes that start together download once.
            let _lock = File::open(&self.folder).and_then(|folder| folder.lock().map(|()| folder));
            if !is_known() {
                self.download(file, &path, &absence)?;
            }
        }
        Ok(path.is_file().then_some(path))
    }

    /// In offline mode a background download would not help, so the request goes ahead and fails
    /// with its own message.
    fn check_downloads(&self) -> Result<(), HubError> {
        match self.downloads {
            Downloads::Refused if !is_offline() => Err(HubError::NotOnDisk),
            _ => Ok(()),
        }
    }

    fn download(&self, file: &str, path: &Path, absence: &Path) -> Result<(), String> {
        let response = self.request(Method::GET, file, Policy::default())?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND => {
                return save(absence, io::empty()).map_err(|e| cannot_save(absence, &e));
            }
            status => return Err(format!("the hub answered {status} for {file}")),
        }
        tracing::info!(model = self.name, file, "downloading");
        let bar = ProgressBar::new(response.content_length().unwrap_or(0))
            .with_style(
                ProgressStyle::with_template(BAR).unwrap_or_else(|_| ProgressStyle::default_bar()),
            )
            .with_message(format!("{}/{file}", self.name));
        let mut content = BufReader::new(bar.wrap_read(response));
        if is_web_page(&mut content) {
            bar.finish_and_clear();
            return Err(format!(
                "the hub answered with a web page in place of {file}; a proxy may be blocking it"
            ));
        }
        let saved = save(path, content);
        bar.finish_and_clear();
        saved.map_err(|error| cannot_save(path, &error))
    }

    fn request(&self, method: Method, file: &str, redirects: Policy) -> Result<Response, String> {
        if is_offline() {
            return Err(format!(
                "{file} is not in {}, and HF_HUB_OFFLINE is set",
                self.folder.display()
            ));
        }
        let endpoint =
            variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned());
        let url = format!(
            "{}/{}/resolve/{}/{file}",
            endpoint.trim_end_matches('/'),
            self.name,
            self.revision
        );
        let send = |client: Client| match variable("HF_TOKEN") {
            Some(token) => client.request(method, url).bearer_auth(token).send(),
            None => client.request(method, url).send(),
        };
        // In the blocking client, this timeout applies to each read and not to the whole body.
        let client = http_client().redirect(redirects).timeout(Duration::from_secs(120));
        client.connect_timeout(Duration::from_secs(15)).build().and_then(send).map_err(|error| {
            let cause = root_cause(&error.without_url());
            format!("the hub cannot be reached ({cause}); set HF_ENDPOINT, or name a folder as the model")
        })
    }
}

/// No file of a model starts with a tag. A network's block page does, and may have the status 200.
fn is_web_page(content: &mut impl BufRead) -> bool {
    let start = content.fill_buf().unwrap_or_default();
    let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
    matches!(start, [b'<', b'!' | b'?' | b'a'..=b'z' | b'A'..=b'Z', third, ..] if *third != 0)
}

/// Writes through a temporary file, so that a broken download leaves nothing behind.
fn save(path: &Path, mut content: impl io::Read) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let readable = fs::Permissions::from_mode(0o666);
    let mut file = tempfile::Builder::new().permissions(readable).tempfile_in(folder)?;
    io::copy(&mut content, &mut file)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

fn cannot_save(path: &Path, error: &io::Error) -> String {
    format!("cannot download to {}: {}", path.display(), root_cause(error))
}
