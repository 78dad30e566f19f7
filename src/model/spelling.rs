//! Compares the names of fields and columns, however each is spelt.

/// `EmployeeId`, `employee_id` and `employee-id` all become `employeeid`.
pub fn normalize(name: &str) -> String {
    letters(name).collect()
}

pub fn is_same_name(a: &str, b: &str) -> bool {
    a == b || letters(a).next().is_some() && letters(a).eq(letters(b))
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars()
        .filter(|letter| letter.is_alphanumeric())
        .flat_map(char::to_lowercase)
}
