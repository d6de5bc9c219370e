use k8s_openapi::api::core::v1::ConfigMap;
use kube::client::ClientBuilder;
use kube::{Api, Client, Config};
use tower::ServiceBuilder;
use tower_policy::{BoxError, PolicyLayer, Registry};

use crate::mock::{Mock, Reply};
use crate::promises::{CONTENT, Sdk, enter, keeps_the_promises};

fn client(mut config: Config) -> Result<Client, BoxError> {
    config.default_retry = false;
    let policy = ServiceBuilder::new().layer(PolicyLayer::named("kube").replay_body()).buffer(1024);
    Ok(ClientBuilder::try_from(config)?.with_layer(&policy).build())
}

impl Sdk for Api<ConfigMap> {
    const POLICY: &str = "kube";
    const SUCCESS: &str = r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {}}"#;

    fn connect(url: &str, _: &Registry) -> Self {
        Api::default_namespaced(client(Config::new(url.parse().unwrap())).unwrap())
    }

    async fn read(&self) -> Result<(), BoxError> {
        self.get("settings").await?;
        Ok(())
    }

    async fn write(&self) -> Result<(), BoxError> {
        let data = Some([("key".into(), CONTENT.into())].into());
        self.create(&Default::default(), &ConfigMap { data, ..ConfigMap::default() }).await?;
        Ok(())
    }
}

keeps_the_promises!(Api<ConfigMap>);

/// kube would put its own host in place of the endpoint's.
#[tokio::test]
async fn endpoints_are_refused_without_a_service_for_each() {
    let mock = Mock::start(&[Reply::Status(200)], "");
    let (registry, _scope) = enter("kube", &format!("endpoints.urls = [{:?}]", mock.url));
    let error = Api::<ConfigMap>::connect(&mock.url, &registry).read().await.unwrap_err();
    assert_eq!(tower_policy::GiveUp::find(&*error).unwrap().code(), "MISSING_ENDPOINT_CLIENT");
}
