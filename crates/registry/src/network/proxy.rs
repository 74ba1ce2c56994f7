//! Which proxy the environment names for a URL.

use std::{env, net::IpAddr};

use ipnet::IpNet;
use url::{Host, Url};

pub fn from_environment(target: &Url) -> Option<Url> {
    choose(target, |name| env::var(name).ok())
}

/// An address without a scheme is that of an HTTP proxy.
pub fn parse(address: &str) -> Option<Url> {
    let scheme = if address.contains("://") { "" } else { "http://" };
    format!("{scheme}{address}").parse().ok()
}

fn choose(target: &Url, variable: impl Fn(&str) -> Option<String>) -> Option<Url> {
    let either_case = |name: &str| {
        let values = [variable(name), variable(&name.to_lowercase())];
        values.into_iter().flatten().find(|value| !value.is_empty())
    };
    let proxy = either_case(if target.scheme() == "https" { "HTTPS_PROXY" } else { "HTTP_PROXY" })?;
    let (host, port) = (target.host()?, target.port_or_known_default()?);
    let exceptions = either_case("NO_PROXY").unwrap_or_default().to_lowercase();
    let is_direct =
        is_loopback(&host) || exceptions.split(',').any(|it| covers(it.trim(), &host, port));
    if is_direct { None } else { parse(&proxy) }
}

fn address(host: &Host<&str>) -> Option<IpAddr> {
    match *host {
        Host::Domain(_) => None,
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
    }
}

fn is_loopback(host: &Host<&str>) -> bool {
    *host == Host::Domain("localhost") || address(host).is_some_and(|it| it.is_loopback())
}

/// Whether an entry of `NO_PROXY` is for this host and port.
fn covers(entry: &str, host: &Host<&str>, port: u16) -> bool {
    if let Ok(network) = entry.parse::<IpNet>().or(entry.parse::<IpAddr>().map(IpNet::from)) {
        return address(host).is_some_and(|it| network.contains(&it));
    }
    let name = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry);
    let Host::Domain(domain) = host else { return entry == "*" || name == host.to_string() };
    let is_below = |parent| domain.strip_suffix(parent).is_some_and(|it| it.ends_with('.'));
    match name.strip_prefix("*.").or(name.strip_prefix('.')) {
        Some(parent) => is_below(parent),
        None => entry == "*" || name == *domain || is_below(name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(target: &str, variables: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.into());
        choose(&target.parse().unwrap(), variable).map(String::from)
    }

    #[test]
    fn each_scheme_has_its_own_variable_in_either_case() {
        let variables = [("HTTPS_PROXY", ""), ("https_proxy", "p:3128"), ("ALL_PROXY", "all")];
        assert_eq!(chosen("https://a.example", &variables).unwrap(), "http://p:3128/");
        assert_eq!(chosen("http://a.example", &variables), None);
    }

    #[test]
    fn loopback_and_what_no_proxy_covers_are_reached_directly() {
        for (target, exceptions, is_direct) in [
            ("localhost:6443", "", true),
            ("127.0.0.2", "", true),
            ("[::1]", "", true),
            ("a.example", ",", false),
            ("a.example", " other , A.EXAMPLE ,", true),
            ("b.a.example", "a.example", true),
            ("ba.example", "a.example", false),
            ("a.example", ".a.example", false),
            ("b.a.example", "*.a.example", true),
            ("a.example:6443", "a.example:6443", true),
            ("a.example", "a.example:6443", false),
            ("10.1.2.3", "10.0.0.0/8", true),
            ("11.1.2.3", "10.0.0.0/8,.3", false),
            ("10.1.2.3", "10.1.2.3:443", true),
            ("[fd00::1]:6443", "fd00::1", true),
            ("[fd00::1]:6443", "[fd00::1]:6443", true),
            ("10.1.2.3", "*", true),
        ] {
            let variables = [("HTTPS_PROXY", "p"), ("no_proxy", exceptions)];
            let proxy = chosen(&format!("https://{target}"), &variables);
            assert_eq!(proxy.is_none(), is_direct, "{target} with {exceptions}");
        }
    }
}
