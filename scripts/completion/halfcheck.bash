# shellcheck shell=bash
_halfcheck() {
  local word words=() candidate
  # bash makes a word of the = in --op=dot.
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do [[ $word == = ]] || words+=("$word"); done
  COMPREPLY=()
  while IFS= read -r candidate; do
    if [[ $candidate == '<files>' ]]; then
      compopt -o default 2>/dev/null
    else
      COMPREPLY+=("$candidate")
    fi
  done < <("${1/#\~/$HOME}" --complete "${words[@]}" "$2" 2>/dev/null)
}
complete -F _halfcheck halfcheck
