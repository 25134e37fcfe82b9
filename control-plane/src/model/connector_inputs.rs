//! The connector operations' inputs, as the service model `lambda-core` 2026-04-30 constrains them.

use super::inputs::TAGS;
use super::shape::Shape::{self, Enum, Integer, List, Structure, Text, Union};
use super::shape::{ANY_TEXT, Bounds, Input, Member, Pattern, optional, required};

static NAME: Pattern = Pattern::new(
    r"(arn:aws[a-zA-Z-]*:lambda:(eusc-)?[a-z]{2}((-gov)|(-iso([a-z]?)))?-[a-z]+-\d{1}:\d{12}:network-connector:[a-zA-Z0-9-_]+(:[1-9][0-9]*)?)|[a-zA-Z0-9_-]{1,64}",
);
static ROLE: Pattern =
    Pattern::new(r"arn:(aws[a-zA-Z-]*)?:iam::\d{12}:role/?[a-zA-Z_0-9+=,.@\-_/]+");
static SUBNET: Pattern = Pattern::new("subnet-[0-9a-z]*");
static SECURITY_GROUP: Pattern = Pattern::new("sg-[0-9a-zA-Z]*");

static CONFIGURATION: Shape = Union(&[optional(
    "VpcEgressConfiguration",
    &Structure(&[
        optional("SubnetIds", &List(Bounds(1, 16), &Text(Bounds(0, 1024), Some(&SUBNET)))),
        optional(
            "SecurityGroupIds",
            &List(Bounds(0, 16), &Text(Bounds(0, 1024), Some(&SECURITY_GROUP))),
        ),
        optional("NetworkProtocol", &Enum(&["IPv4", "DualStack"])),
        optional(
            "AssociatedComputeResourceTypes",
            &List(Bounds(1, 1), &Enum(&["MicroVm", "WebFunction"])),
        ),
        optional(
            "ElasticIpConfiguration",
            &Structure(&[required("Type", &Enum(&["None", "ServiceManaged"]))]),
        ),
    ]),
)]);

static A_CONNECTOR: &[Member] = &[required("Identifier", &Text(Bounds(1, 140), None))];
static WRITING: &[Member] = &[
    optional("OperatorRole", &Text(Bounds(0, 10_000), Some(&ROLE))),
    optional("ClientToken", &Text(Bounds(1, 64), None)),
];
static LISTING: &[Member] = &[
    optional(
        "State",
        &Enum(&["PENDING", "ACTIVE", "INACTIVE", "FAILED", "DELETING", "DELETE_FAILED"]),
    ),
    optional("Marker", &ANY_TEXT),
    optional("MaxItems", &Integer(Bounds(1, 100))),
];

pub(crate) static CREATE: Input = Input(&[
    &[
        required("Name", &Text(Bounds(1, 140), Some(&NAME))),
        required("Configuration", &CONFIGURATION),
        optional("Tags", &TAGS),
    ],
    WRITING,
]);
pub(crate) static UPDATE: Input =
    Input(&[A_CONNECTOR, &[optional("Configuration", &CONFIGURATION)], WRITING]);
pub(crate) static ONE: Input = Input(&[A_CONNECTOR]);
pub(crate) static LIST: Input = Input(&[LISTING]);
pub(crate) static LIST_VERSIONS: Input = Input(&[A_CONNECTOR, LISTING]);
