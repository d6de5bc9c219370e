//! The kernel gives the same error when we have no port left and when IPv6 is off.
//!
//! Each test runs itself again in a network namespace of its own, which has only loopback.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;

use sqlx::Executor;
use tower::Layer;

use crate::quick;
use crate::support::servers::{Upstream, client, get};
use crate::support::{BREAKER, code, registry};

const IPV6_OFF: &str = "echo 1 > /proc/sys/net/ipv6/conf/lo/disable_ipv6";
const FOUR_PORTS: &str = "echo 40000 40003 > /proc/sys/net/ipv4/ip_local_port_range";

/// Runs `test` once in each of the namespaces that these commands set up.
async fn in_namespaces(setups: &[&str], test: impl Future<Output = ()>) {
    if std::env::var_os("IS_IN_NAMESPACE").is_some() {
        return test.await;
    }
    for setup in setups {
        let output = Command::new("unshare")
            .args(["--map-root-user", "--net", "sh", "-ec"])
            .arg(format!("ip link set lo up; {setup}; exec \"$0\" --exact \"$1\""))
            .arg(std::env::current_exe().unwrap())
            .arg(std::thread::current().name().unwrap())
            .env("IS_IN_NAMESPACE", "1")
            .output()
            .unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(said.contains("ok. 1 passed"), "{setup}: {said}");
    }
}

/// A client for which `dead` has an A and an AAAA record.
fn dual_stack_client() -> reqwest::Client {
    let addresses: [SocketAddr; 2] = ["127.0.0.1:81", "[::1]:81"].map(|text| text.parse().unwrap());
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    builder.resolve_to_addrs("dead", &addresses).build().unwrap()
}

#[tokio::test]
async fn a_dead_host_opens_the_circuit_while_ipv6_is_off() {
    in_namespaces(&[IPV6_OFF], async {
        let client = registry(BREAKER).layer("p").layer(dual_stack_client());
        for expected in ["INNER", "INNER", "CIRCUIT_BROKEN"] {
            assert_eq!(code(client.send(get("http://dead:81")).await), expected);
        }

        // sqlx reports the error of the last address that it has tried.
        let pool = sqlx::PgPool::connect_lazy("postgres://postgres@[::1]:81").unwrap();
        assert_eq!(code(quick("").execute(|_| pool.execute("")).await), "CIRCUIT_BROKEN");
        let whole = quick("").transact(&pool, async |mut tx| tx.execute("").await);
        assert_eq!(code(whole.await), "CIRCUIT_BROKEN");
    })
    .await;
}

#[tokio::test]
async fn a_dead_endpoint_is_ejected_while_ipv6_is_off() {
    in_namespaces(&[IPV6_OFF], async {
        let live = Upstream::with_statuses(&[200]).await;
        let tables = format!(
            "endpoints = {{ urls = ['http://dead:81', '{}'], balance = 'weighted', \
             ejection = {{ failure_threshold = 2, break_duration = '1m' }} }}",
            live.url
        );
        let client = registry(&tables).layer("p").layer(dual_stack_client());
        for _ in 0..20 {
            _ = client.send(get("http://p")).await;
        }
        assert_eq!(live.calls(), 18);
    })
    .await;
}

#[tokio::test]
async fn our_own_lack_of_ports_leaves_the_circuit_closed_with_ipv6_on_or_off() {
    in_namespaces(&[FOUR_PORTS, &format!("{FOUR_PORTS}; {IPV6_OFF}")], async {
        let _listener = TcpListener::bind("127.0.0.1:81").unwrap();
        let _taken = [(); 4].map(|()| TcpStream::connect("127.0.0.1:81").unwrap());
        let client = registry(BREAKER).layer("p").layer(client());
        for _ in 0..4 {
            assert_eq!(code(client.send(get("http://127.0.0.1:81")).await), "INNER");
        }
    })
    .await;
}
