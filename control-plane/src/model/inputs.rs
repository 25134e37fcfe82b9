//! Each operation's input, as the service model `lambda-microvms` 2025-09-09 constrains it.

use super::shape::Shape::{self, Boolean, Enum, Integer, List, Map, Structure, Text, Union};
use super::shape::{
    ANY_TEXT, Bounds, Input, Member, Pattern, UNBOUNDED, at_least, optional, required,
};

static NO_SPACE: Pattern = Pattern::new(r"[^\s]+");
static NAME_LETTERS: Pattern = Pattern::new("[a-zA-Z0-9-_]+");
static TAG_LETTERS: Pattern = Pattern::new(r"([\p{L}\p{Z}\p{N}_.:/=+\-@]*)");
static ROLE: Pattern = Pattern::new(r"arn:aws[a-z\-]*:iam::[0-9]{12}:role/?[a-zA-Z_0-9+=,.@\-_/]+");
static LOG_GROUP: Pattern = Pattern::new(r"[a-zA-Z0-9_\-/.#]+");
static LOG_STREAM: Pattern = Pattern::new("[^:*]*");
static KMS: Pattern = Pattern::new(
    "(arn:aws[a-z-]*:kms:[a-z0-9-]+:[0-9]{12}:(key|alias)/[a-zA-Z0-9:/_-]+|alias/[a-zA-Z0-9:/_-]+|[a-zA-Z0-9-]+)",
);

pub(super) static IDENTIFIER: Shape = Text(Bounds(1, 256), None);
static NON_BLANK: Shape = Text(Bounds(1, 2048), Some(&NO_SPACE));
static CLIENT_TOKEN: Shape = Text(Bounds(1, 128), None);
pub(super) static ROLE_ARN: Shape = Text(Bounds(20, 2048), Some(&ROLE));
static KMS_KEY: Shape = Text(Bounds(1, 2048), Some(&KMS));
static CONNECTOR: Shape = Text(Bounds(1, 2048), None);
pub(super) static PORT: Shape = Integer(Bounds(1, 65535));
static ARCHITECTURE: Shape = Enum(&["ARM_64", "X86_64"]);
static HOOK_STATE: Shape = Enum(&["DISABLED", "ENABLED"]);
pub(super) static TAG_KEY: Shape = Text(Bounds(1, 128), Some(&TAG_LETTERS));
pub(super) static TAGS: Shape =
    Map(at_least(0), &TAG_KEY, &Text(Bounds(0, 256), Some(&TAG_LETTERS)));

static LOGGING: Shape = Union(&[
    optional("disabled", &Structure(&[])),
    optional(
        "cloudWatch",
        &Structure(&[
            optional("logGroup", &Text(Bounds(1, 512), Some(&LOG_GROUP))),
            optional("logStream", &Text(Bounds(1, 512), Some(&LOG_STREAM))),
        ]),
    ),
]);

static HOOKS: Shape = Structure(&[
    optional("port", &PORT),
    optional(
        "microvmHooks",
        &Structure(&[
            optional("run", &HOOK_STATE),
            optional("runTimeoutInSeconds", &Integer(Bounds(1, 60))),
            optional("resume", &HOOK_STATE),
            optional("resumeTimeoutInSeconds", &Integer(Bounds(1, 60))),
            optional("suspend", &HOOK_STATE),
            optional("suspendTimeoutInSeconds", &Integer(Bounds(1, 60))),
            optional("terminate", &HOOK_STATE),
            optional("terminateTimeoutInSeconds", &Integer(Bounds(1, 60))),
        ]),
    ),
    optional(
        "microvmImageHooks",
        &Structure(&[
            optional("ready", &HOOK_STATE),
            optional("readyTimeoutInSeconds", &Integer(Bounds(1, 3600))),
            optional("validate", &HOOK_STATE),
            optional("validateTimeoutInSeconds", &Integer(Bounds(1, 3600))),
        ]),
    ),
]);

pub(super) static BUILD_SPEC: &[Member] = &[
    required("baseImageArn", &NON_BLANK),
    optional("baseImageVersion", &NON_BLANK),
    required("codeArtifact", &Union(&[optional("uri", &NON_BLANK)])),
    required("buildRoleArn", &ROLE_ARN),
    optional("description", &ANY_TEXT),
    optional("logging", &LOGGING),
    optional("egressNetworkConnectors", &List(Bounds(0, 1), &CONNECTOR)),
    optional(
        "cpuConfigurations",
        &List(at_least(0), &Structure(&[required("architecture", &ARCHITECTURE)])),
    ),
    optional(
        "resources",
        &List(
            Bounds(0, 1),
            &Structure(&[required("minimumMemoryInMiB", &Integer(at_least(-UNBOUNDED)))]),
        ),
    ),
    optional("additionalOsCapabilities", &List(at_least(0), &Enum(&["ALL"]))),
    optional("hooks", &HOOKS),
    optional(
        "environmentVariables",
        &Map(Bounds(0, 100), &Text(Bounds(1, 256), Some(&NO_SPACE)), &Text(Bounds(0, 4096), None)),
    ),
    optional("kmsKeyIdentifier", &KMS_KEY),
    optional("clientToken", &CLIENT_TOKEN),
];

pub(super) static PAGING: &[Member] =
    &[optional("maxResults", &Integer(Bounds(1, 50))), optional("nextToken", &ANY_TEXT)];
pub(super) static AN_IMAGE: &[Member] = &[required("imageIdentifier", &IDENTIFIER)];
pub(super) static A_VERSION: &[Member] = &[required("imageVersion", &NON_BLANK)];
pub(super) static A_MICROVM: &[Member] = &[required("microvmIdentifier", &IDENTIFIER)];

pub(super) static LAUNCH: &[Member] = &[
    optional("ingressNetworkConnectors", &List(Bounds(0, 10), &CONNECTOR)),
    optional("egressNetworkConnectors", &List(Bounds(0, 10), &CONNECTOR)),
    optional("imageVersion", &NON_BLANK),
    optional("executionRoleArn", &ROLE_ARN),
    optional("logging", &LOGGING),
    optional("kmsKeyIdentifier", &KMS_KEY),
    optional("runHookPayload", &Text(Bounds(0, 4096), None)),
    optional("clientToken", &CLIENT_TOKEN),
];

macro_rules! idle_policy {
    ($shortest_idle:literal) => {
        optional(
            "idlePolicy",
            &Structure(&[
                required("maxIdleDurationSeconds", &Integer(at_least($shortest_idle))),
                required("suspendedDurationSeconds", &Integer(at_least(0))),
                required("autoResumeEnabled", &Boolean),
            ]),
        )
    };
}
/// Hearth's own operations take an idle time below AWS's minimum.
pub(super) const ANY_IDLE_POLICY: Member = idle_policy!(1);

pub(crate) static RUN_MICROVM: Input = Input(&[
    AN_IMAGE,
    LAUNCH,
    &[idle_policy!(60), optional("maximumDurationInSeconds", &Integer(Bounds(1, 28_800)))],
]);
pub(crate) static MICROVM: Input = Input(&[A_MICROVM]);
pub(crate) static LIST_MICROVMS: Input = Input(&[
    PAGING,
    &[optional("imageIdentifier", &IDENTIFIER), optional("imageVersion", &ANY_TEXT)],
]);
pub(crate) static CREATE_SHELL_TOKEN: Input =
    Input(&[A_MICROVM, &[required("expirationInMinutes", &Integer(at_least(1)))]]);
pub(super) static PORTS: Shape = List(
    at_least(1),
    &Union(&[
        optional("port", &PORT),
        optional("range", &Structure(&[required("startPort", &PORT), required("endPort", &PORT)])),
        optional("allPorts", &Structure(&[])),
    ]),
);
pub(crate) static CREATE_AUTH_TOKEN: Input = Input(&[
    A_MICROVM,
    &[required("expirationInMinutes", &Integer(at_least(1))), required("allowedPorts", &PORTS)],
]);

pub(crate) static CREATE_IMAGE: Input = Input(&[
    BUILD_SPEC,
    &[required("name", &Text(Bounds(1, 64), Some(&NAME_LETTERS))), optional("tags", &TAGS)],
]);
pub(crate) static UPDATE_IMAGE: Input = Input(&[AN_IMAGE, BUILD_SPEC]);
pub(crate) static IMAGE: Input = Input(&[AN_IMAGE]);
pub(crate) static VERSION: Input = Input(&[AN_IMAGE, A_VERSION]);
pub(crate) static LIST_IMAGES: Input = Input(&[PAGING, &[optional("nameFilter", &NON_BLANK)]]);
pub(crate) static LIST_MANAGED: Input = Input(&[PAGING]);
pub(crate) static LIST_VERSIONS: Input = Input(&[AN_IMAGE, PAGING]);
pub(crate) static UPDATE_VERSION: Input =
    Input(&[AN_IMAGE, A_VERSION, &[required("status", &Enum(&["ACTIVE", "INACTIVE"]))]]);
pub(crate) static BUILD: Input = Input(&[AN_IMAGE, A_VERSION, &[required("buildId", &NON_BLANK)]]);
pub(crate) static LIST_BUILDS: Input = Input(&[
    AN_IMAGE,
    A_VERSION,
    PAGING,
    &[
        optional("architecture", &ARCHITECTURE),
        optional("chipset", &Enum(&["GRAVITON", "INTEL"])),
        optional("chipsetGeneration", &NON_BLANK),
    ],
]);

static TAGGABLE: Pattern = Pattern::new(concat!(
    r"arn:(aws[a-zA-Z-]*):lambda:(eusc-)?[a-z]{2}((-gov)|(-iso([a-z]?)))?-[a-z]+-\d{1}:\d{12}:",
    r"(function:[a-zA-Z0-9-_]+(:(\$LATEST|[a-zA-Z0-9-_]+))?|layer:([a-zA-Z0-9-_]+)|code-signing-config:csc-[a-z0-9]{17}|",
    "event-source-mapping:[0-9a-fA-F]{8}-[0-9a-fA-F]{4}-[0-9a-fA-F]{4}-[0-9a-fA-F]{4}-[0-9a-fA-F]{12}|",
    "(capacity-provider|network-connector|microvm-image):[a-zA-Z0-9-_]+)",
));
static A_RESOURCE: &[Member] = &[required("Resource", &Text(Bounds(1, 10_000), Some(&TAGGABLE)))];
pub(crate) static LIST_TAGS: Input = Input(&[A_RESOURCE]);
pub(crate) static TAG: Input = Input(&[A_RESOURCE, &[required("Tags", &TAGS)]]);
pub(crate) static UNTAG: Input =
    Input(&[A_RESOURCE, &[required("TagKeys", &List(at_least(0), &TAG_KEY))]]);
