# Sourced by the other scripts. Sets $root and $python. `install_environment [EXTRA]` creates .venv if necessary.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
python="$root/.venv/bin/python"

install_environment() {
    # The stamp is a copy of pyproject.toml, written last, so a changed file or an interrupted install reinstalls.
    local stamp="$root/.venv/installed-${1:-core}.toml"
    cmp -s "$root/pyproject.toml" "$stamp" && return
    echo "installing into $root/.venv (once; torch is large)" >&2
    [ -x "$root/.venv/bin/pip" ] || (
        [ -n "${PYTHON:-}" ] || cd "$root" # where pyenv looks for .python-version
        "${PYTHON:-$(command -v "python$(<.python-version)" || echo python3)}" -m venv "$root/.venv"
    )
    "$python" -m pip install --quiet --editable "$root${1:+[$1]}" >&2
    cp "$root/pyproject.toml" "$stamp"
}
