//! Asks for a schema's text, in the API of Confluent, Apicurio or Glue.

use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::{Answer, Client, refusing, unavailable};
use super::frame::Id;
use crate::config::{Format, RegistryApi};
use crate::model::pause::Pause;

pub struct Registered {
    pub text: String,
    pub format: Format,
    pub references: Vec<Reference>,
}

/// Another schema, by the name under which it is imported.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reference {
    pub name: String,
    #[serde(alias = "artifactId")]
    pub subject: String,
    group_id: Option<String>,
    version: Value,
}

/// `None` if the registry says that it has no such thing.
type Found = Result<Option<Registered>, Pause>;

pub async fn by_id(client: &Client, id: Id) -> Found {
    let number = id.to_string();
    let of_apicurio = async |ids| apicurio(client, &["ids", ids, &number], None).await;
    match (id, &client.settings.api) {
        (_, RegistryApi::Glue { .. }) => glue(client, &number).await,
        (Id::Number(_), _) => confluent(client.get(&["schemas", "ids", &number], None).await?),
        (Id::Guid(_), _) => confluent(client.get(&["schemas", "guids", &number], None).await?),
        (Id::Global(_), _) => of_apicurio("globalIds").await,
        (Id::Content(_), _) => of_apicurio("contentIds").await,
    }
}

pub async fn by_reference(client: &Client, reference: &Reference) -> Found {
    let version = match &reference.version {
        Value::String(text) => text.clone(),
        number => number.to_string(),
    };
    let RegistryApi::Apicurio { is_v2, .. } = client.settings.api else {
        // A version that has been deleted still serves the schemas that refer to it.
        let path = ["subjects", &reference.subject, "versions", &version];
        return confluent(client.get(&path, Some("deleted=true")).await?);
    };
    let group = reference.group_id.as_deref().unwrap_or("default");
    let path = [
        "groups",
        group,
        "artifacts",
        &reference.subject,
        "versions",
        &version,
    ];
    apicurio(client, &path, (!is_v2).then_some("content")).await
}

fn confluent(answer: Answer) -> Found {
    let json = answer.json();
    match answer.status {
        StatusCode::OK => Ok(Some(Registered {
            text: json["schema"].as_str().ok_or_else(no_schema)?.to_owned(),
            format: format_named(&json["schemaType"]),
            references: references(&json["references"])?,
        })),
        // A wrong address also gives a 404, and must not park every event.
        StatusCode::NOT_FOUND if matches!(json["error_code"].as_i64(), Some(40400..40500)) => {
            Ok(None)
        }
        _ => Err(answer.into_pause()),
    }
}

/// The text is at `path`, or at `last` under it.
async fn apicurio(client: &Client, path: &[&str], last: Option<&str>) -> Found {
    let answer = client.get(&[path, last.as_slice()].concat(), None).await?;
    if answer.status != StatusCode::OK {
        let json = answer.json();
        let is_unknown = [
            "ArtifactNotFoundException",
            "ContentNotFoundException",
            "VersionNotFoundException",
        ]
        .iter()
        .any(|name| json["name"] == *name);
        return if is_unknown {
            Ok(None)
        } else {
            Err(answer.into_pause())
        };
    }
    let listed = client.get(&[path, &["references"]].concat(), None).await?;
    if listed.status != StatusCode::OK {
        return Err(listed.into_pause());
    }
    // The id of a text says nothing of its language.
    let json = answer.json();
    let is_json_schema = json["type"] == "object"
        || ["$schema", "$ref", "properties", "oneOf", "anyOf", "allOf"]
            .iter()
            .any(|key| json.get(key).is_some());
    Ok(Some(Registered {
        format: match json {
            Value::Null => Format::Protobuf,
            _ if is_json_schema => Format::JsonSchema,
            _ => Format::Avro,
        },
        text: String::from_utf8(answer.body).map_err(|_| no_schema())?,
        references: references(&listed.json())?,
    }))
}

async fn glue(client: &Client, id: &str) -> Found {
    let call = json!({ "SchemaVersionId": id }).to_string();
    let answer = client.call("AWSGlue.GetSchemaVersion", call).await?;
    let json = answer.json();
    let error = json["__type"]
        .as_str()
        .and_then(|name| name.rsplit('#').next());
    match (answer.status, error) {
        (StatusCode::OK, _) => Ok(Some(Registered {
            text: json["SchemaDefinition"]
                .as_str()
                .ok_or_else(no_schema)?
                .to_owned(),
            format: format_named(&json["DataFormat"]),
            references: Vec::new(),
        })),
        (_, Some("EntityNotFoundException")) => Ok(None),
        (_, Some("ThrottlingException")) => Err(unavailable("it asks for fewer requests")),
        (_, Some("AccessDeniedException")) => {
            Err(refusing("this identity lacks glue:GetSchemaVersion"))
        }
        _ => Err(answer.into_pause()),
    }
}

fn format_named(name: &Value) -> Format {
    match name.as_str() {
        Some("JSON") => Format::JsonSchema,
        Some("PROTOBUF") => Format::Protobuf,
        _ => Format::Avro,
    }
}

fn references(list: &Value) -> Result<Vec<Reference>, Pause> {
    let list = Option::<Vec<Reference>>::deserialize(list);
    Ok(list.map_err(|_| no_schema())?.unwrap_or_default())
}

fn no_schema() -> Pause {
    refusing("its answer is no schema")
}
