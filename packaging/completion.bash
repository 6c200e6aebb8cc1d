# shellcheck shell=bash
# The programs themselves know their commands, options and columns.

_warrenctl() {
    mapfile -t COMPREPLY < <("$1" autocomplete -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}

complete -o default -F _warrenctl warrenctl
complete -F _longopt warren warren-perf
