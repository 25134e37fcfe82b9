//! Holds our routes and every constraint to the service models that botocore ships.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::shape::{Bounds, Member, Shape, UNBOUNDED};
use crate::http::lambda::aws_operations;

const MODELS: [&str; 2] = ["lambda-microvms/2025-09-09", "lambda-core/2026-04-30"];

/// One of our shapes, in a form that [`theirs`] gives too.
fn ours(shape: &Shape) -> Value {
    let bounds = |Bounds(least, most): &Bounds| json!([least, most]);
    match shape {
        Shape::Boolean => json!("boolean"),
        Shape::Text(length, pattern) => {
            json!({ "text": bounds(length), "pattern": pattern.map(|it| it.text) })
        }
        Shape::Integer(range) => json!({ "integer": bounds(range) }),
        Shape::Enum(values) => json!({ "enum": values }),
        Shape::List(length, item) => json!({ "list": bounds(length), "of": ours(item) }),
        Shape::Map(length, key, value) => {
            json!({ "map": bounds(length), "of": [ours(key), ours(value)] })
        }
        Shape::Structure(members) => our_members(members.iter(), false),
        Shape::Union(members) => our_members(members.iter(), true),
    }
}

fn our_members<'a>(members: impl Iterator<Item = &'a Member>, is_union: bool) -> Value {
    let members = members.map(|it| (it.name, json!([it.is_required, ours(it.shape)])));
    json!({ "members": members.collect::<BTreeMap<_, _>>(), "union": is_union })
}

fn theirs(reference: &Value, shapes: &Value) -> Value {
    let shape = &shapes[reference["shape"].as_str().unwrap()];
    let bounds = |least: i64| {
        json!([shape["min"].as_i64().unwrap_or(least), shape["max"].as_i64().unwrap_or(UNBOUNDED)])
    };
    match shape["type"].as_str().unwrap() {
        "boolean" => json!("boolean"),
        "string" if shape["enum"].is_array() => json!({ "enum": shape["enum"] }),
        "string" => json!({ "text": bounds(0), "pattern": shape["pattern"] }),
        "integer" => json!({ "integer": bounds(-UNBOUNDED) }),
        "list" => json!({ "list": bounds(0), "of": theirs(&shape["member"], shapes) }),
        "map" => {
            json!({ "map": bounds(0), "of": [theirs(&shape["key"], shapes), theirs(&shape["value"], shapes)] })
        }
        _ => {
            let is_required = |name: &str| {
                shape["required"].as_array().is_some_and(|it| it.contains(&name.into()))
            };
            let members = shape["members"].as_object().unwrap().iter();
            let members = members
                .map(|(name, member)| (name, json!([is_required(name), theirs(member, shapes)])));
            json!({ "members": members.collect::<BTreeMap<_, _>>(), "union": shape["union"] == true })
        }
    }
}

#[test]
fn routes_statuses_and_constraints_are_those_of_botocores_model() {
    let Some(data) = std::env::var_os("BOTOCORE_DATA") else {
        return eprintln!(
            "skipped: BOTOCORE_DATA names no folder of models; `cargo xtask test` sets it"
        );
    };
    let mut expected = BTreeMap::new();
    for model in MODELS {
        let file = Path::new(&data).join(model).join("service-2.json.gz");
        let model: Value = serde_json::from_slice(
            &Command::new("gzip").arg("-dc").arg(file).output().unwrap().stdout,
        )
        .unwrap();
        let operations = model["operations"].as_object().unwrap().iter();
        for (name, operation) in operations.filter(|(name, _)| !name.contains("Runtime")) {
            let http = &operation["http"];
            let route = json!([http["method"], http["requestUri"], http["responseCode"]]);
            expected.insert(name.clone(), (route, theirs(&operation["input"], &model["shapes"])));
        }
    }
    assert_eq!(expected.len(), 24 + 6);
    for route in aws_operations().into_iter().map(|operation| operation.route) {
        let ours = (
            json!([route.method.as_str(), route.path, route.status.as_u16()]),
            our_members(route.input.members(), false),
        );
        assert_eq!(Some(ours), expected.remove(route.name), "{}", route.name);
    }
    assert!(expected.is_empty(), "{:?}", expected.keys());
}
