//! A JSON Schema of the file, for editors.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::Config;
use crate::layers::table::PolicyOptions;
use crate::options::{DurationText, Network, Per};
use crate::store::{StoreOptions, StoreUrl};

/// A file with policies for tower-policy. All but `resilience` is the application's own.
#[derive(JsonSchema)]
#[schemars(title = "tower-policy")]
#[expect(dead_code, reason = "only its shape is used")]
struct Document {
    resilience: Section,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
#[expect(dead_code, reason = "only its shape is used")]
struct Section {
    /// The policy of every name that has none of its own.
    default: Option<PolicyOptions>,
    /// The policies, by name.
    policies: Option<BTreeMap<String, PolicyOptions>>,
    /// Which policy a request runs under, for `PolicyLayer::by_route`.
    routes: Option<Vec<super::routes::RouteEntry>>,
    /// Where strategies with `shared = true` keep their state.
    store: Option<StoreOptions>,
}

impl Config {
    /// A JSON Schema of the file, for editors. It has each key in its snake_case spelling.
    pub fn json_schema() -> String {
        let generator = schemars::generate::SchemaSettings::draft07().into_generator();
        let mut schema = generator.into_root_schema_for::<Document>().to_value();
        // What follows is resolved before the options are read, so their types do not have it.
        let types = &mut schema["definitions"];
        for (name, table) in types.as_object_mut().into_iter().flatten() {
            if name == "PolicyOptions" {
                let about = "The policy or preset (standard, server, sql) to inherit from.";
                table["properties"]["extends"] = json!({ "type": "string", "description": about });
            } else if name.ends_with("Options") {
                let about = "false turns off a table that is inherited.";
                table["properties"]["enabled"] = json!({ "type": "boolean", "description": about });
            }
        }
        if let Value::Array(forms) = &mut types["PolicyOptions"]["properties"]["timeout"]["anyOf"] {
            forms.push(json!({ "$ref": "#/definitions/DurationText" }));
        }
        types["HttpOptions"]["properties"]["max_replay_bytes"]["type"] =
            json!(["integer", "string"]);
        types["HttpOptions"]["properties"]["max_total_replay_bytes"]["type"] =
            json!(["integer", "string", "null"]);
        types["HttpOptions"]["properties"]["fault_statuses"]["items"] =
            json!({ "type": ["integer", "string"], "examples": [503, "5xx"] });
        for size in ["max_size", "max_entry_size"] {
            types["CacheOptions"]["properties"][size]["type"] = json!(["integer", "string"]);
        }
        for codes in ["transient_codes", "transaction_codes"] {
            types["SqlOptions"]["properties"][codes]["items"]["type"] =
                json!(["integer", "string"]);
        }
        format!("{schema:#}\n")
    }
}

macro_rules! written_as {
    ($($type:ident $schema:tt)*) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

written_as! {
    DurationText { "anyOf": [{ "type": ["string", "null"] }, { "const": 0 }], "examples": ["200ms", "1m 30s"] }
    Per { "anyOf": [{ "enum": ["policy", "operation", "client_ip"] }, { "type": "string", "pattern": "^header:" }] }
    Network { "type": "string", "examples": ["10.0.0.0/8"] }
    StoreUrl { "type": "string", "examples": ["redis://127.0.0.1:6379", "none"] }
}
