function __halfcheck_candidates
    set -l words (commandline -opc)
    set -l word (commandline -ct)
    for candidate in ($words[1] --complete $words[2..] "$word" 2>/dev/null)
        if test "$candidate" = "<files>"
            __fish_complete_path "$word"
        else
            printf '%s\n' $candidate
        end
    end
end
complete -c halfcheck -f -a '(__halfcheck_candidates)'
