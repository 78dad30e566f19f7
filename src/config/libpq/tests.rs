use super::*;

fn parse(text: &str, variables: &[(&str, &str)]) -> Result<Target, String> {
    let lookup = |name: &str| {
        variables
            .iter()
            .find(|pair| pair.0 == name)
            .map(|pair| pair.1.to_owned())
    };
    Target::parse(text, &lookup).map_err(|(cause, fix)| format!("{cause}; {fix}"))
}

fn servers(target: &Target) -> Vec<String> {
    target
        .servers
        .iter()
        .map(|server| format!("{}:{}", server.host, server.port))
        .collect()
}

#[test]
fn variables_fill_in_what_the_url_leaves_out() {
    let variables = [
        ("PGHOST", "other"),
        ("PGPORT", "7"),
        ("PGUSER", "u"),
        ("PGPASSWORD", r"p\'"),
        ("PGSSLMODE", "allow"),
    ];
    let target = parse(
        "postgres://a,b:6/pay?sslmode=require&dbname=leave",
        &variables,
    )
    .unwrap();
    assert_eq!(servers(&target), ["a:5432", "b:6"]);
    assert_eq!(
        (target.ssl_mode, target.login.get_dbname()),
        (SslMode::Require, Some("leave"))
    );
    assert_eq!(
        (target.login.get_user(), target.login.get_password()),
        (Some("u"), Some(&br"p\'"[..]))
    );
    assert_eq!(
        servers(&parse("postgres://a", &variables).unwrap()),
        ["a:7"]
    );
    let target = parse("postgres://", &variables).unwrap();
    assert_eq!(
        (servers(&target), target.ssl_mode),
        (vec!["other:7".to_owned()], SslMode::Allow)
    );
    assert!(parse("postgres:///pay", &[]).unwrap().servers[0].is_socket());
}

#[test]
fn the_usual_files_count_only_where_they_exist() {
    let home = tempfile::tempdir().unwrap();
    let roots = || {
        parse("host=db", &[("HOME", home.path().to_str().unwrap())])
            .unwrap()
            .tls
            .roots
    };
    assert_eq!(roots(), Roots::Nothing);
    let file = home.path().join(".postgresql/root.crt");
    std::fs::create_dir(file.parent().unwrap()).unwrap();
    std::fs::write(&file, "").unwrap();
    assert_eq!(roots(), Roots::File(file));
    assert_eq!(
        parse("host=db sslrootcert=system", &[]).unwrap().ssl_mode,
        SslMode::VerifyFull
    );
}

#[test]
fn a_mistake_is_named_and_the_text_is_not_quoted() {
    for (query, variables, expected) in [
        (
            "sslmode=verify_full",
            &[][..],
            "sslmode in database.url has no such value; did you mean `verify-full`?",
        ),
        (
            "",
            &[("PGSSLMODE", "hunter2")],
            "sslmode in PGSSLMODE has no such value",
        ),
        ("sslmode=verify-ca", &[], "no root certificate"),
        ("sslmode=require&sslrootcert=system", &[], "too weak"),
        ("sslcert=a.crt", &[], "sslcert in database.url has no key"),
        ("sslroot_cert=a", &[], "did you mean `sslrootcert`?"),
        ("hunter2=x", &[], "a setting that is not known"),
        (
            "connect_timeout=hunter2",
            &[],
            "connect_timeout in database.url has no such value",
        ),
        ("port=1,2", &[], "does not list one for each server"),
        ("hostaddr=hunter2", &[], "not an IP address"),
        ("sslnegotiation=direct", &[], "set sslmode=require"),
        ("gssencmode=require", &[], "Kerberos"),
        ("sslcrl=%00", &[], "not a Postgres URL"),
        (
            "",
            &[("PGSERVICE", "pay")],
            "service in PGSERVICE is not supported",
        ),
    ] {
        let error = parse(&format!("postgres://u:hunter2@db/?{query}"), variables)
            .err()
            .unwrap();
        assert!(
            error.contains(expected) && !error.contains("hunter2"),
            "{query}: {error}"
        );
    }
}

#[test]
fn no_damaged_text_causes_a_panic() {
    let texts = [
        "postgres://u:p@[::1]:1,é/d?sslmode=require&port=1,2",
        r"host=a,b password='é\'' port = 1",
    ];
    let mut refused = 0;
    for seed in 0..3000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut characters: Vec<char> = texts[random.usize(..2)].chars().collect();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..characters.len());
            characters[at] = random
                .choice(r"@:/?&=,[]%'\ é".chars().collect::<Vec<_>>())
                .unwrap();
        }
        refused += usize::from(parse(&String::from_iter(characters), &[]).is_err());
    }
    assert!((1000..3000).contains(&refused), "{refused}");
}
