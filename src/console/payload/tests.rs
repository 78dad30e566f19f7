use super::*;
use crate::config::Pipeline;

fn mask(selectors: &str) -> Mask {
    let text = format!(
        "{{ name: a, database: {{ url: 'postgres://h' }}, handlers: [{{ name: h, sql: SELECT }}],
            sources: [{{ name: s, files: {{}}, event: {{ id: $.id }} }}], console: {{ mask: [{selectors}] }} }}"
    );
    let pipeline =
        Pipeline::parse("", &text, &|_| None).unwrap_or_else(|problems| panic!("{problems}"));
    pipeline.console.mask
}

fn lens(mask: &Mask) -> Lens<'_> {
    Lens {
        mask,
        is_json: true,
        can_be_masked: true,
        corrected_at: None,
    }
}

fn marked(content: &Content) -> Vec<&str> {
    let pieces = content.pieces().into_iter();
    pieces
        .filter_map(|(text, is_marked)| is_marked.then_some(text))
        .collect()
}

#[test]
fn a_masked_value_is_hidden_wherever_it_stands_and_survives_a_correction() {
    let mask = mask("$.iban, $.card.number");
    for stored in [
        r#"{"iban":"SECRET","n":1}"#,
        r#"{"IBAN":"SECRET","iban":"SECRET2","n":1}"#,
        r#"{"iban":"SECRET","iban":"SECRET2","n":1}"#,
        r#"{"after":{"iban":{"a":["SECRET"]}},"n":1}"#,
        r#"{"lines":[{"iban":"SECRET"},{"iban":"SECRET2"}],"n":1}"#,
        r#"{"card":[{"number":"SECRET"}],"big":12345678901234567890.10,"n":1}"#,
        r#"{"payload":"{\"iban\":\"SECRET\"}","n":1}"#,
        r#"{"data_base64":"SECRET","n":1}"#,
        r#"{"note":"«masked 1»","iban":"SECRET","n":1}"#,
    ] {
        let shown = lens(&mask).show(stored.as_bytes(), &[]).text.unwrap();
        let downloaded = lens(&mask).download(stored.into()).unwrap_or_default();
        assert!(!shown.contains("SECRET"), "{shown}");
        assert!(!String::from_utf8(downloaded).unwrap().contains("SECRET"));
        let correction = shown.replace(r#""n": 1"#, r#""n": 2"#);
        let corrected = lens(&mask).correct(stored.as_bytes(), correction).ok();
        assert_eq!(
            corrected.map(|corrected| corrected.body),
            Some(stored.replace(r#""n":1"#, r#""n":2"#).into_bytes())
        );
    }
}

#[test]
fn a_correction_cannot_move_copy_or_drop_a_masked_value() {
    let mask = mask("$.iban");
    let correct = |text: &str| lens(&mask).correct(br#"{"iban":"SECRET"}"#, text.into());
    for (correction, cause) in [
        (r#"{"iban":null,"note":"«masked 1»"}"#, "moved or copied"),
        (r#"{"iban":["«masked 1»","«masked 1»"]}"#, "moved or copied"),
        (r#"{"iban":"«masked 0»"}"#, "is damaged"),
        (r#"{"iban":"«masked 1» "}"#, "is damaged"),
        (r#"{"iban":"«masked»"}"#, "is damaged"),
        (r#"{"note":1}"#, "would lose the masked value at $.iban"),
        (r#"{"iban":"«masked 1»""#, "not valid JSON"),
    ] {
        assert!(
            correct(correction).is_err_and(|problem| problem.detail.contains(cause)),
            "{correction}"
        );
    }
    let corrected = correct(r#"{"iban": "new"}"#).ok().unwrap();
    assert_eq!(corrected.body, br#"{"iban":"new"}"#);
    assert_eq!(Vec::from_iter(corrected.replaced), ["$.iban"]);
}

#[test]
fn placeholders_from_before_a_correction_are_refused() {
    let mask = mask("$.iban");
    let stored = br#"[{"iban":"A"},{"iban":"B"}]"#;
    let later = Lens {
        corrected_at: Some(Timestamp::UNIX_EPOCH),
        ..lens(&mask)
    };
    let as_shown = |by: &Lens| later.correct(stored, by.show(stored, &[]).text.unwrap());
    assert!(
        as_shown(&lens(&mask)).is_err_and(|problem| problem.detail.contains("before the last"))
    );
    assert!(as_shown(&later).is_ok_and(|corrected| corrected.body == stored));
}

#[test]
fn what_cannot_be_masked_is_withheld() {
    let mask = mask("$.iban");
    for stored in [
        &br#"{"iban":"SECRET""#[..],
        b"\0\0\0\0\x01SECRET",
        b"\xffSECRET",
    ] {
        assert!(lens(&mask).show(stored, &[]).withheld.is_some());
        assert!(Content::of_label(stored, &mask).withheld.is_some());
        assert!(lens(&mask).download(stored.into()).is_err());
        assert!(lens(&mask).correct(stored, "{}".into()).is_err());
    }
}

#[test]
fn the_offending_value_is_marked() {
    let no_mask = Mask::default();
    let show = |text: &str| lens(&no_mask).show(text.as_bytes(), &[vec!["days".to_owned()]]);
    assert_eq!(
        marked(&show(r#"{"days":"thrée","old":{"days":1}}"#)),
        [r#""thrée""#]
    );
    assert_eq!(marked(&show(r#"{"after":{"days":1},"other":2}"#)), ["1"]);
    assert_eq!(marked(&show("{\"é\": 1,\n \"b\": ü}")), ["ü"]);
    assert_eq!(
        show("")
            .pieces()
            .iter()
            .map(|piece| piece.0)
            .collect::<String>(),
        ""
    );
}
