//! The counters in Redis: leaky buckets, and slots that expire unless their holder renews them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, Script,
    TlsCertificates,
};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use usher_limiter::{Gauges, Refusal, Release, Unit};
use usher_policies::StoreUrl;
use usher_store::hash_key;

use super::draw::{Counter, Draw, Draws};

/// The longest that a request waits for Redis. After one such wait, none does until it is back.
const PATIENCE: Duration = Duration::from_secs(1);
const SLOT_LIFETIME: Duration = Duration::from_secs(10);
/// Also how soon an outage, or its end, is noticed with no traffic.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// A script holds up all of Redis, so each is kept short.
const CHANGES_AT_ONCE: usize = 200;
const FILE_OPTIONS: [&str; 3] = ["ssl_ca_certs", "ssl_certfile", "ssl_keyfile"];

pub struct Redis {
    url: StoreUrl,
    /// Keeps deployments that share a server apart, and their callers' names out of it.
    secret: String,
    /// The id of this process.
    owner: String,
    script: Script,
    connection: Mutex<Option<MultiplexedConnection>>,
    book: Mutex<Book>,
    returned: Notify,
    /// How many of the book's returns are done with.
    done: watch::Sender<u64>,
}

#[derive(Default)]
struct Book {
    loans_made: u64,
    /// The slots of each loan that is out.
    slots: HashMap<u64, Vec<Change>>,
    /// What Redis has yet to be told, and how many returns there have been.
    unsent: Vec<Change>,
    returns: u64,
}

/// One counter's part in a run of the script.
#[derive(Clone)]
struct Change {
    key: String,
    loan: u64,
    counter: Counter,
    needed: u64,
    amount: i64,
}

/// One request's draws. Dropping it gives back its slots.
pub(super) struct Loan {
    redis: Arc<Redis>,
    id: u64,
    draws: Draws,
    changes: Vec<Change>,
    /// Whether Redis has, or may have, its slots.
    has_slots: bool,
    /// Whether Redis has counted its tokens.
    is_counted: bool,
    tokens_used: u64,
}

impl Redis {
    /// It does not connect yet.
    pub fn new(url: StoreUrl, secret: String, owner: String) -> Result<Self> {
        Self::address(&url)?;
        Ok(Self {
            url,
            secret,
            owner,
            script: Script::new(include_str!("counters.lua")),
            connection: Mutex::default(),
            book: Mutex::default(),
            returned: Notify::new(),
            done: watch::Sender::default(),
        })
    }

    fn address(url: &StoreUrl) -> Result<ConnectionInfo> {
        let address = url.split(FILE_OPTIONS).0.parse();
        address.map_err(|_| anyhow!("the policy's `redis` is not a valid URL: {url}"))
    }

    pub fn is_up(&self) -> bool {
        self.connection.lock().is_some()
    }

    pub(super) fn loan(self: &Arc<Self>, draws: Draws) -> Loan {
        let id = {
            let mut book = self.book.lock();
            book.loans_made += 1;
            book.loans_made
        };
        let change = |Draw { scope, counter, amount, needed }: &Draw| {
            let kind = match counter {
                Counter::Slots(_) => "slots",
                Counter::Bucket(Unit::Requests, _) => "requests",
                Counter::Bucket(Unit::Tokens, _) => "tokens",
            };
            let name = hash_key([self.secret.as_str(), scope.kind.name(), &scope.name]);
            let key = format!("usher:{kind}:{name}");
            Change { key, loan: id, counter: *counter, needed: *needed, amount: *amount as i64 }
        };
        let (redis, changes) = (Arc::clone(self), draws.all.iter().map(change).collect());
        Loan { redis, id, draws, changes, has_slots: false, is_counted: false, tokens_used: 0 }
    }

    /// Waits until Redis knows of all that has been given back so far.
    pub async fn returns_sent(&self) {
        let (returns, mut done) = (self.book.lock().returns, self.done.subscribe());
        drop(timeout(PATIENCE, done.wait_for(|done| *done >= returns)).await);
    }

    /// Tells the other replicas, for so long, that this one reaches the store.
    pub async fn report_store_reached(&self, lifetime: Duration) {
        let Some(mut connection) = self.connection.lock().clone() else { return };
        let mut set = redis::cmd("SET");
        set.arg(self.store_reached_key()).arg(1).arg("PX").arg(lifetime.as_millis() as u64);
        // An outage is reported where the rates notice it.
        drop(set.exec_async(&mut connection).await);
    }

    /// Whether any replica has lately reached the store. `None` while Redis is down.
    pub async fn is_store_reached(&self) -> Option<bool> {
        let mut connection = self.connection.lock().clone()?;
        redis::cmd("EXISTS").arg(self.store_reached_key()).query_async(&mut connection).await.ok()
    }

    fn store_reached_key(&self) -> String {
        format!("usher:store:{}", hash_key([self.secret.as_str(), "store", "reached"]))
    }

    /// `None` while Redis is down.
    async fn run(&self, mode: &str, changes: &[Change]) -> Option<(bool, Vec<f64>)> {
        let (mut connection, mut call) = (self.connection.lock().clone()?, self.script.arg(mode));
        for Change { key, loan, counter, needed, amount } in changes {
            let (slot, limit, period) = match counter {
                Counter::Slots(limit) => (format!("{}:{loan}", self.owner), limit, SLOT_LIFETIME),
                Counter::Bucket(_, rate) => (String::new(), &rate.count, rate.period),
            };
            call.key(key).arg((slot, limit.get(), period.as_millis() as u64, needed, amount));
        }
        let answer = call.invoke_async(&mut connection).await;
        if let Err(error) = &answer
            && self.connection.lock().take().is_some()
        {
            report_outage(&error.to_string());
        }
        answer.ok()
    }

    async fn connect(&self) -> Result<MultiplexedConnection> {
        let read = |name: String| {
            let path = self.url.file(&name);
            std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        let [authorities, certificate, key] =
            self.url.split(FILE_OPTIONS).1.map(|name| name.map(read).transpose());
        let client_tls = certificate?
            .zip(key?)
            .map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
        let address = Self::address(&self.url)?;
        let client = match address.addr() {
            ConnectionAddr::TcpTls { .. } => Client::build_with_tls(
                address,
                TlsCertificates { client_tls, root_cert: authorities? },
            ),
            _ => Client::open(address),
        };
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(2 * PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        let mut connection = client?.get_multiplexed_async_connection_with_config(&config).await?;
        // A server that is still loading, is read-only or wants a password says so here.
        self.script.load_async(&mut connection).await?;
        redis::cmd("DEL").arg("usher:probe").exec_async(&mut connection).await?;
        Ok(connection)
    }

    /// The first try, which a replica makes before it serves.
    pub async fn start(&self) {
        match self.connect().await {
            Ok(connection) => *self.connection.lock() = Some(connection),
            Err(error) => report_outage(&format!("{error:#}")),
        }
    }

    pub async fn keep_in_touch(&self) {
        tokio::join!(self.keep_connected(), self.keep_reporting());
    }

    async fn keep_connected(&self) {
        loop {
            sleep(RENEWAL_INTERVAL).await;
            if !self.is_up()
                && let Ok(connection) = self.connect().await
            {
                *self.connection.lock() = Some(connection);
                tracing::info!("Redis is answering again");
            }
        }
    }

    /// One task sends both returns and renewals, so that none can bring back a slot that has ended.
    async fn keep_reporting(&self) {
        let mut next_renewal = Instant::now();
        loop {
            drop(timeout_at(next_renewal, self.returned.notified()).await);
            let is_renewing = Instant::now() >= next_renewal;
            let (changes, returns) = {
                let book = &mut *self.book.lock();
                let mut changes = std::mem::take(&mut book.unsent);
                if is_renewing {
                    changes.extend(book.slots.values().flatten().cloned());
                    next_renewal = Instant::now() + RENEWAL_INTERVAL;
                }
                (changes, book.returns)
            };
            // What an outage swallows heals by itself: slots expire, and buckets drain.
            for batch in changes.chunks(CHANGES_AT_ONCE) {
                self.run("force", batch).await;
            }
            self.done.send_replace(returns);
            if is_renewing && changes.is_empty() {
                self.run("force", &[]).await;
            }
        }
    }
}

fn report_outage(error: &str) {
    tracing::error!(error, "Redis is not answering; this replica allows its share of each rate");
}

impl Loan {
    /// `None` if Redis did not answer.
    pub(super) async fn take(&mut self) -> Option<Result<Gauges, Refusal>> {
        if self.changes.is_empty() {
            return Some(Ok(Gauges::default()));
        }
        self.has_slots = self.redis.is_up();
        let mode = if self.draws.is_pacing { "pace" } else { "admit" };
        let (has_refused, used) = self.redis.run(mode, &self.changes).await?;
        (self.has_slots, self.is_counted) = (!has_refused, !has_refused);
        Some(self.draws.verdict(&used, has_refused))
    }

    /// For work that has been let in, by Redis or without it. Its slots are renewed until it ends.
    pub(super) fn keep(mut self) -> Release {
        let is_slot = |change: &&Change| matches!(change.counter, Counter::Slots(_));
        let slots: Vec<_> = self.changes.iter().filter(is_slot).cloned().collect();
        self.has_slots = !slots.is_empty();
        if self.has_slots {
            self.redis.book.lock().slots.insert(self.id, slots);
        }
        Release::new(move |settlement| {
            self.tokens_used = settlement.map_or(0, |settlement| settlement.spend.tokens);
            drop(self);
        })
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let used = i64::try_from(self.tokens_used).unwrap_or(i64::MAX);
        let correction = |change: Change| match change.counter {
            Counter::Slots(_) if self.has_slots => Some(Change { amount: -1, ..change }),
            Counter::Bucket(Unit::Tokens, _) if self.is_counted => {
                Some(Change { amount: used - change.amount, ..change })
            }
            _ => None,
        };
        let corrections: Vec<_> = self.changes.drain(..).filter_map(correction).collect();
        if !corrections.is_empty() {
            let book = &mut *self.redis.book.lock();
            book.slots.remove(&self.id);
            book.unsent.extend(corrections);
            book.returns += 1;
            self.redis.returned.notify_one();
        }
    }
}
