//! libpq's password file, whose lines are `host:port:database:user:password`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result, ensure};
use crane_model::text::Printable;

use super::url::{Server, Url};

/// The password for this server in the URL's `passfile`, or else in `~/.pgpass` if that exists.
pub(super) fn password(url: &Url, server: &Server) -> Result<Option<String>> {
    let usual = || Some(std::env::home_dir()?.join(".pgpass")).filter(|path| path.exists());
    let Some(path) = url.passfile.clone().or_else(usual) else { return Ok(None) };
    let read = || {
        let is_private = fs::metadata(&path)?.permissions().mode() & 0o077 == 0;
        ensure!(is_private, "others have access to it (run chmod 600)");
        Ok(fs::read(&path)?)
    };
    let text = read().with_context(|| format!("cannot use the passfile {}", Printable(&path)))?;
    let [database, user] = [url.config.get_dbname(), url.config.get_user()];
    Ok(find(&String::from_utf8_lossy(&text), server, database.unwrap_or(""), user.unwrap_or("")))
}

fn find(text: &str, server: &Server, database: &str, user: &str) -> Option<String> {
    let wanted = [&server.host, &server.port.to_string(), database, user];
    text.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let mut fields = fields(line);
        if server.is_socket() && fields[0] == "localhost" {
            fields[0].clone_from(&server.host);
        }
        let matches = fields.iter().zip(wanted).all(|(field, it)| field == "*" || field == it);
        fields.into_iter().nth(wanted.len()).filter(|_| matches)
    })
}

/// A backslash escapes the next character.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_whole_line_that_matches_gives_the_password() {
        let text = "#db:*:*:*:no\n\ndb:5432\ndb:1:*:*:no\r\ndb:5432:crane:ada:a\\:b\\\\\r\n\
                    localhost:*:*:*:socket\n*:*:*:bob:any";
        let find = |host: &str, user| {
            find(text, &Server { host: host.to_owned(), address: None, port: 5432 }, "crane", user)
        };
        assert_eq!(find("db", "ada").as_deref(), Some("a:b\\"));
        assert_eq!(find("db", "bob").as_deref(), Some("any"));
        assert_eq!(find("/run/postgresql", "bob").as_deref(), Some("socket"));
        assert_eq!(find("other", "ada"), None);
    }
}
