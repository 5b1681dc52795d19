//! Takes a URL of several hosts apart. The driver would wait without end for one that accepts a
//! connection and then says nothing, and so never try the next.

use tokio_postgres::Config;
use tokio_postgres::config::Host;

pub(super) fn one_for_each_host(all: &Config) -> Vec<Config> {
    if all.get_hosts().len() < 2 {
        return vec![all.clone()];
    }
    let for_host = |(position, host): (usize, &Host)| {
        let mut one = without_hosts(all);
        match host {
            Host::Tcp(name) => one.host(name),
            Host::Unix(folder) => one.host_path(folder),
        };
        if let Some(address) = all.get_hostaddrs().get(position) {
            one.hostaddr(*address);
        }
        if let Some(port) = all.get_ports().get(position).or(all.get_ports().first()) {
            one.port(*port);
        }
        one
    };
    all.get_hosts().iter().enumerate().map(for_host).collect()
}

fn without_hosts(all: &Config) -> Config {
    let mut one = Config::new();
    one.ssl_mode(all.get_ssl_mode())
        .ssl_negotiation(all.get_ssl_negotiation())
        .channel_binding(all.get_channel_binding())
        .target_session_attrs(all.get_target_session_attrs())
        .keepalives(all.get_keepalives())
        .keepalives_idle(all.get_keepalives_idle());
    all.get_user().map(|user| one.user(user));
    all.get_password().map(|password| one.password(password));
    all.get_dbname().map(|name| one.dbname(name));
    all.get_options().map(|options| one.options(options));
    all.get_application_name().map(|name| one.application_name(name));
    all.get_connect_timeout().map(|wait| one.connect_timeout(*wait));
    all.get_tcp_user_timeout().map(|wait| one.tcp_user_timeout(*wait));
    one
}
