//! Holds Hearth's own routes, and their members, to the OpenAPI document.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::http::lambda::own_operations;

/// The model leaves these to the operations, since it would quote them.
const SECRETS: [&str; 6] =
    ["environment", "password", "keyId", "secret", "sessionToken", "expiresAt"];

fn resolved<'a>(document: &'a Value, node: &'a Value) -> &'a Value {
    node["$ref"].as_str().map_or(node, |to| document.pointer(&to[1..]).unwrap())
}

fn properties(document: &Value, schema: &Value) -> Vec<String> {
    let schema = resolved(document, schema);
    let parts =
        schema["allOf"].as_array().into_iter().flatten().flat_map(|it| properties(document, it));
    parts
        .chain(schema["properties"].as_object().into_iter().flat_map(|it| it.keys().cloned()))
        .collect()
}

#[test]
fn the_document_has_each_route_with_its_members_and_no_other() {
    let document: Value =
        serde_saphyr::from_str(include_str!("../../../docs/openapi.yaml")).unwrap();
    let mut documented = BTreeSet::new();
    // Those that name servers of their own are the endpoint's.
    for (path, item) in
        document["paths"].as_object().unwrap().iter().filter(|it| it.1["servers"].is_null())
    {
        for (method, operation) in
            item.as_object().unwrap().iter().filter(|it| it.0 != "parameters")
        {
            let parameters = [item, operation]
                .into_iter()
                .filter_map(|it| it["parameters"].as_array())
                .flatten();
            let names =
                parameters.map(|it| resolved(&document, it)["name"].as_str().unwrap().to_owned());
            let body = properties(
                &document,
                &operation["requestBody"]["content"]["application/json"]["schema"],
            );
            let members: BTreeSet<_> =
                names.chain(body).filter(|it| !SECRETS.contains(&it.as_str())).collect();
            let name = operation["operationId"].as_str().unwrap();
            documented
                .insert(format!("{name} {} /hearth/v1{path} {members:?}", method.to_uppercase()));
        }
    }
    let served = own_operations().into_iter().map(|it| it.route).map(|route| {
        let members: BTreeSet<_> = route.input.members().map(|it| it.name).collect();
        format!("{} {} {} {members:?}", route.name, route.method, route.path)
    });
    let served: BTreeSet<_> = served.collect();
    assert_eq!(Vec::from_iter(served.symmetric_difference(&documented)), [""; 0]);
}
