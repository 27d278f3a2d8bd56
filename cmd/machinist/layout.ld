/* Keeps the code of each role together. The kernel maps 64 KB or more around each page that a
 * process touches, so mixed code would make nearly all of the binary resident in every role.
 * A function goes to the first pattern that its name matches. The rest stays in .text. */
SECTIONS {
  /* Every role runs these, whichever type their names have: identical functions are merged. */
  .text.shared : {
    *(.text.*drop_in_place* .text.*core3ops* .text.*core..ops* .text.*raw_vec*)
    *(.text.*clap_builder..derive* .text.*core..clone* .text.*signals* .text.*selection*)
    *(.text.*machinist_layer*install* .text.*machinist_layer*kargs* .text.*machinist_layer*live*)
    *(.text.*machinist_layer*index* .text.*machinist_layer*without_controls*)
  }
  .text.agent : { *(.text.*machinist_agent* .text.*serde_saphyr* .text.*granit_parser*) }
  .text.controllers : {
    *(.text.*machinist5start* .text.*machinist..start* .text.*machinist_build*)
    *(.text.*machinist_ignition* .text.*machinist_image* .text.*machinist_layer*)
    *(.text.*machinist_observer* .text.*machinist_osconfig* .text.*machinist_registry*)
    *(.text.*machinist_render* .text.*machinist_resource_override* .text.*machinist_sizing*)
    *(.text.*machinist_runtime*controller* .text.*machinist_runtime*election*)
    *(.text.*machinist_runtime*endpoints* .text.*machinist_runtime*informer*)
    *(.text.*machinist_runtime*manager* .text.*machinist_runtime*queue*)
    *(.text.*machinist_api*autoscaling* .text.*machinist_api*config* .text.*machinist_api*os_build*)
    *(.text.*axum* .text.*kube_leader_election* .text.*procfs* .text.*prometheus* .text.*rcgen*)
    *(.text.*reqwest* .text.*rustls6server* .text.*rustls..server* .text.*x509_parser*)
    *(.text.*tokio..future* .text.*machinist_signature* .text.*machinist_rollout*)
    *(.text.*machinist_runtime*context* .text.*machinist_runtime*events* .text.*poll_fn*)
    *(.text.*futures_util..stream* .text.*futures_util..future..try* .text.*zlib_rs*deflate*)
    *(.text.*crypto_bigint* .text.*der_parser* .text.*primeorder* .text._ZN3url*)
  }
  .text.commands : {
    *(.text.*machinist5admin* .text.*machinist..admin* .text.*machinist_butane* .text.*machinist_cli*)
    *(.text.*clap_complete* .text.*indicatif* .text.*serde_ignored* .text.*similar*)
    *(.text.*apiextensions* .text.*help_template* .text.*walkdir*)
  }
  .text.rare : {
    *(.text.*addr2line* .text.*aho_corasick* .text.*annotate_snippets* .text.*gimli*)
    *(.text.*jsonpath* .text.*parse_dockerfile* .text.*regex* .text.*ZSTD* .text.*HUF_*)
    *(.text.*idna* .text.*miniz_oxide* .text.*pest* .text.*rustc_demangle* .text.*slice4sort*)
  }
} INSERT AFTER .text;
