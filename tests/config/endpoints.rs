//! What variables do to endpoints.

use std::io;
use std::net::SocketAddr;

use figment::providers::{Env, Format, Toml};
use figment::{Figment, Jail};
use tower::Layer;
use tower_policy::{Config, Registry, Resolve};

#[test]
fn a_variable_gives_an_endpoint_its_key() {
    Jail::expect_with(|jail| {
        let file = "[resilience.policies.llm.endpoints]
            urls = ['http://a', { url = 'http://b', headers = { X_Token = '', v = '1' } }]
            backups = [{ url = 'http://c', headers = { api-key = 'old' } }]";
        jail.create_file("policies.toml", file)?;
        let prefix = "RESILIENCE__POLICIES__LLM__ENDPOINTS";
        jail.set_env(format!("{prefix}__URLS__0__HEADERS__API_KEY"), "k,1");
        jail.set_env(format!("{prefix}__URLS__1__HEADERS__X_TOKEN"), "k2");
        jail.set_env(format!("{prefix}__BACKUPS__0"), "http://d");
        let expected = "[endpoints]
            urls = [
                { url = 'http://a', headers = { api-key = 'k,1' } },
                { url = 'http://b', headers = { x_token = 'k2', v = '1' } },
            ]
            backups = ['http://d']";
        let expected =
            crate::read(&expected.replace("[endpoints]", "[resilience.policies.p.endpoints]"));
        assert_eq!(
            Config::from_file("policies.toml").unwrap().policy("llm"),
            expected.as_ref().ok()
        );

        jail.set_env(format!("{prefix}__URLS__0__HEADERS__API_KEY"), "secret\u{7f}");
        let error = Config::from_file("policies.toml").unwrap_err().to_string();
        assert!(error.contains("`api-key`") && !error.contains("secret"), "{error}");
        Ok(())
    });
}

#[test]
fn a_figments_variable_gives_an_endpoint_its_key() {
    Jail::expect_with(|jail| {
        jail.set_env("APP_RESILIENCE__POLICIES__P__ENDPOINTS__URLS__0__HEADERS__API_KEY", "k");
        let figment =
            Figment::from(Toml::string("resilience.policies.p.endpoints.urls.0.url = 'http://a'"));
        let config = Config::from_figment(&figment.merge(Env::prefixed("APP_").split("__")));
        let expected =
            crate::read("endpoints.urls = [{ url = 'http://a', headers.api-key = 'k' }]");
        assert_eq!(config.unwrap().policy("p"), expected.as_ref().ok());
        Ok(())
    });
}

struct Loopback;

impl Resolve for Loopback {
    async fn resolve(&self, _: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        Ok(vec![([127, 0, 0, 1], port).into()])
    }
}

async fn answering(text: &'static str) -> u16 {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(text)).into_future());
    port
}

#[test]
fn an_address_does_not_go_to_the_proxy_that_its_name_is_exempt_from() {
    Jail::expect_with(|jail| {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let (proxy, server) = (answering("proxy").await, answering("server").await);
            jail.set_env("HTTP_PROXY", format!("http://127.0.0.1:{proxy}"));
            jail.set_env("NO_PROXY", "localhost");
            let registry = Registry::from_toml(&format!(
                "[resilience.policies.p.endpoints]
                urls = ['http://localhost:{server}']\nresolve_every = '5s'"
            ))
            .unwrap();
            registry.define("p", |policy| policy.resolver(Loopback)).unwrap();
            let client = reqwest::Client::builder().tls_certs_only([]).build().unwrap();
            let request = client.get("http://p/").bearer_auth("token").build().unwrap();
            let response = registry.layer("p").layer(client).send(request).await.unwrap();
            assert_eq!(response.text().await.unwrap(), "server");
        });
        Ok(())
    });
}

#[test]
fn a_reload_moves_no_variables_key_to_another_host() {
    Jail::expect_with(|jail| {
        let file = |urls| format!("resilience.policies.p.endpoints.urls = [{urls}]");
        jail.create_file("policies.toml", &file("'http://eu'"))?;
        jail.set_env("RESILIENCE__POLICIES__P__ENDPOINTS__URLS__0__HEADERS__API_KEY", "secret");
        let registry = Registry::from_file("policies.toml").unwrap();
        jail.create_file("policies.toml", &file("'http://eu/v2', 'http://us'"))?;
        registry.reload().unwrap();
        jail.create_file("policies.toml", &file("'http://us', 'http://eu'"))?;
        let error = registry.reload().unwrap_err().to_string();
        assert!(error.contains("another host") && !error.contains("secret"), "{error}");
        Ok(())
    });
}

#[test]
fn a_reload_moves_no_variables_key_to_another_port_or_path_in_the_list() {
    for [first, second] in [["http://a:1", "http://a:2"], ["http://a/eu", "http://a/us"]] {
        Jail::expect_with(|jail| {
            let file = |urls: &[&str]| format!("resilience.policies.p.endpoints.urls = {urls:?}");
            jail.create_file("policies.toml", &file(&[first, second]))?;
            jail.set_env("RESILIENCE__POLICIES__P__ENDPOINTS__URLS__0__HEADERS__API_KEY", "secret");
            let registry = Registry::from_file("policies.toml").unwrap();
            for urls in [&[second, first][..], &[second]] {
                jail.create_file("policies.toml", &file(urls))?;
                assert!(registry.reload().unwrap_err().to_string().contains("another host"));
            }
            Ok(())
        });
    }
}
