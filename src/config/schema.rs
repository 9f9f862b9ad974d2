//! The file's JSON Schema, for editors. It is drawn from the types that read the file and each plugin's args.

use berth_framework::{Registry, schema_of};
use serde_json::{Value, json};

use super::file::{API_VERSION, File, KIND, Plugin};

pub fn json_schema(registry: &Registry) -> Value {
    let mut schema = schema_of::<File>();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = format!("{KIND}, as Berth reads it").into();
    schema["type"] = "object".into();
    schema["required"] = json!(["apiVersion", "kind"]);
    name_kind(&mut schema, KIND);

    let names: Vec<_> = registry.names().collect();
    schema["definitions"] = json!({"plugin": {"enum": names}});
    let plugin = json!({"$ref": "#/definitions/plugin"});
    let name_entries = |list: &mut Value, name: Value| {
        list["items"]["properties"]["name"] = name;
        list["items"]["required"] = json!(["name"]);
    };
    let profile = &mut schema["properties"]["profiles"]["items"]["properties"];
    for set in profile["plugins"]["properties"].as_object_mut().into_iter().flat_map(|it| it.values_mut()) {
        name_entries(&mut set["properties"]["enabled"], plugin.clone());
        name_entries(
            &mut set["properties"]["disabled"],
            json!({"anyOf": [plugin, {"const": Plugin::EVERY}]}),
        );
    }
    name_entries(&mut profile["pluginConfig"], plugin);
    let args_by_name = registry.schemas().map(|(name, mut args)| {
        name_kind(&mut args, &format!("{name}Args"));
        json!({"if": {"properties": {"name": {"const": name}}}, "then": {"properties": {"args": args}}})
    });
    profile["pluginConfig"]["items"]["allOf"] = args_by_name.collect();
    schema
}

/// These two are taken off before the rest is read.
fn name_kind(schema: &mut Value, kind: &str) {
    schema["properties"]["apiVersion"] = json!({"const": API_VERSION});
    schema["properties"]["kind"] = json!({"const": kind});
}
