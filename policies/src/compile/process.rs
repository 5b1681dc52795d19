//! Compiles what belongs to one process: its listeners and its stores.

use std::net::{Ipv4Addr, SocketAddr};

use super::Compiler;
use crate::file::{ListenerTlsSection, PolicyFile};
use crate::storage::{self, REDIS};
use crate::{Address, ListenerTls, ProcessSettings, Sentinels, StoreUrl};

impl Compiler<'_> {
    pub(super) fn process(&mut self) -> ProcessSettings {
        let PolicyFile { listen, tls, admin, storage, state, audit, .. } = self.file;
        let folder = self.folder;
        let address = |given: Option<Address>, port| {
            given.map_or(SocketAddr::from((Ipv4Addr::LOCALHOST, port)), |a| a.0)
        };
        let listen = address(*listen, 8080);
        let admin_listen = admin.as_ref().map(|admin| address(admin.listen, 8081));
        if admin_listen == Some(listen) && listen.port() != 0 {
            self.mistake(&["admin", "listen"], "this is the same address as `listen`");
        }
        let located = storage::locate(storage.as_deref(), state.as_deref(), folder);
        let (storage, postgres, state) =
            located.map_err(|mistake| self.mistakes.push(mistake)).unwrap_or_default();
        let files = |section: &ListenerTlsSection| ListenerTls {
            certificate: folder.join(&section.cert_file),
            key: folder.join(&section.key_file),
            client_authorities: section.client_ca_file.as_ref().map(|name| folder.join(name)),
        };
        ProcessSettings {
            listen,
            admin_listen,
            tls: tls.as_ref().map(files),
            admin_tls: admin.as_ref().and_then(|admin| admin.tls.as_ref()).map(files),
            redis: self.redis(postgres.is_some()),
            storage,
            postgres,
            state,
            audit_key: audit.key_file.as_ref().map(|name| folder.join(name)),
            collector: self.collector(),
        }
    }

    fn redis(&mut self, has_postgres: bool) -> Option<StoreUrl> {
        let url = StoreUrl::new(self.file.redis.as_ref()?, &REDIS, self.folder);
        if url.is_none() {
            self.mistake(
                &["redis"],
                "expected a URL such as redis://127.0.0.1:6379 or redis+sentinel://s1,s2/mymaster",
            );
        } else if let Some(Err(cause)) = url.as_ref().map(Sentinels::of) {
            self.mistake(&["redis"], cause);
        } else if !has_postgres {
            self.warn(
                &["redis"],
                "this is for replicas, and is not used unless `storage` is PostgreSQL",
            );
        }
        url.filter(|_| has_postgres)
    }
}
