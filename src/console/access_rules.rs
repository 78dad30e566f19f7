//! What the files must say of logins before a console may start.

use reqwest::Url;

use crate::admin::Error;
use crate::admin::record::login;
use crate::config::{Auth, Oidc, Pipeline, Problem, is_loopback};

/// Nothing limits guesses, so a token that others can try must be too long for that.
const SHORTEST_TOKEN: usize = 16;

/// Returns the `auth` of files that have none, and its token if that is made up.
pub fn settle(
    pipelines: &[Pipeline],
    url: Option<&Url>,
    is_on_loopback: bool,
) -> Result<(Auth, Option<String>), Error> {
    let given = || {
        pipelines
            .iter()
            .filter_map(|own| Some((own, own.console.auth.as_ref()?)))
    };
    let Some((_, first)) = given().next() else {
        return made_up(is_on_loopback);
    };
    let is_private = is_on_loopback && url.and_then(Url::host_str).is_none_or(is_loopback);
    let provider = given().find_map(|(_, auth)| auth.oidc.as_ref());
    for (pipeline, auth) in given() {
        let mut problems = Vec::from_iter(other_provider(auth, provider));
        if !is_private {
            problems.extend(short_tokens(auth));
        }
        if !problems.is_empty() {
            return Err(pipeline.problems(problems).into());
        }
    }
    Ok((first.clone(), None))
}

fn made_up(is_on_loopback: bool) -> Result<(Auth, Option<String>), Error> {
    if !is_on_loopback {
        return Err(Error::BadRequest {
            cause: "others could reach the console at this address, and no file has `console.auth`".into(),
            fix: "add `console: { auth: { tokens: [{ name: you, role: admin, token: \"${TOKEN}\" }] } }`, or listen on 127.0.0.1".into(),
        });
    }
    let mut bytes = [0; 24];
    openssl::rand::rand_bytes(&mut bytes).map_err(|error| Error::Internal(error.to_string()))?;
    let token = hex::encode(bytes);
    Ok((Auth::of_token(login(), token.clone()), Some(token)))
}

fn short_tokens(auth: &Auth) -> impl Iterator<Item = Problem> {
    let tokens = auth.tokens.iter();
    let short = tokens.filter(|own| {
        own.token
            .reveal()
            .is_ok_and(|token| token.len() < SHORTEST_TOKEN)
    });
    short.map(|own| {
        Problem::new(
            own.line,
            format!(
                "the token of `{}` has under {SHORTEST_TOKEN} characters, and could be guessed",
                own.name
            ),
            "make one with `openssl rand -hex 24`",
        )
    })
}

fn other_provider(auth: &Auth, first: Option<&Oidc>) -> Option<Problem> {
    let identity = |oidc: &Oidc| [&oidc.issuer, &oidc.client_id, &oidc.claim].map(String::clone);
    (identity(auth.oidc.as_ref()?) != identity(first?)).then(|| {
        Problem::new(
            auth.line,
            "an earlier file has another `issuer`, `client_id` or `claim`, and a console has one login",
            "make them the same, or give this pipeline a console of its own",
        )
    })
}
