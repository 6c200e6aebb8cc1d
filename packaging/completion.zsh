#compdef warrenctl warren warren-perf
# The programs themselves know their commands, options and columns.

if [[ $service == warrenctl ]]; then
    local -a choices=(${(f)"$($words[1] autocomplete -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    compadd -a choices || _files
else
    _gnu_generic
fi
