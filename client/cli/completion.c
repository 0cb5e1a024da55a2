/* Completion scripts for bash and zsh. Both offer verbs, each verb's flags, a flag's choices, the
 * newest jobs where a JOB goes, and files elsewhere.
 */
#include "base/text.h"
#include "cli/actions.h"

static int first_word_length(const struct verb *verb)
{
    return (int)strcspn(verb->name, " ");
}

/* The second of two words, or NULL. */
static const char *second_word(const struct verb *verb)
{
    const char *gap = strchr(verb->name, ' ');
    return gap ? gap + 1 : NULL;
}

static bool share_first_word(const struct verb *a, const struct verb *b)
{
    return b->name && strncmp(a->name, b->name, (size_t)first_word_length(a) + 1) == 0;
}

static bool opens_family(const struct verb *verb)
{
    return second_word(verb) && (verb == verbs_all() || !share_first_word(verb, verb - 1));
}

/* What the operands are: "job", "jobs", "file", or "" for what can't be offered. */
static const char *operand_kind(const struct verb *verb)
{
    if (text_starts_with(verb->forms, "JOB..."))
        return "jobs";
    if (strstr(verb->forms, "JOB"))
        return "job";
    return strstr(verb->forms, "FILE") || strstr(verb->forms, "DIR") ? "file" : "";
}

/* A case for each verb, which sets `flags`, `valued` and `kind`; and for each first of two words,
 * which sets `next`. Both shells read it. */
static void print_verb_cases(struct console *console)
{
    console_print(console, "_taskloom_describe() {\n"
                           "    next='' flags='--server --help' valued='--server' kind=''\n"
                           "    case $1 in\n    '') next='");
    for (const struct verb *verb = verbs_all(); verb->name; verb++) {
        if (!second_word(verb) || opens_family(verb))
            console_print(console, "%.*s ", first_word_length(verb), verb->name);
    }
    console_print(console, "' ;;\n");
    for (const struct verb *verb = verbs_all(); verb->name; verb++) {
        if (opens_family(verb)) {
            console_print(console, "    %.*s) next='", first_word_length(verb), verb->name);
            for (const struct verb *member = verb; share_first_word(verb, member); member++)
                console_print(console, "%s ", second_word(member));
            console_print(console, "' ;;\n");
        }
        const char *names = "";
        const char *valued = "";
        const struct flag_list flags = flags_expand(verb->flags);
        for (const enum flag *flag = flags.items; *flag; flag++) {
            const struct flag_spec spec = flag_spec(*flag);
            names = console_format(console, "%s--%s ", names, spec.name);
            if (!spec.value || spec.value_is_optional)
                continue;
            valued = console_format(console, "%s--%s ", valued, spec.name);
            if (spec.letter)
                valued = console_format(console, "%s-%c ", valued, spec.letter);
        }
        console_print(console, "    '%s') flags='%s' valued='%s' kind='%s' ;;\n", verb->name, names,
                      valued, operand_kind(verb));
    }
    console_print(console, "    esac\n}\n\n");
}

static void print_choice_cases(struct console *console)
{
    console_print(console, "_taskloom_choices() {\n    case \"$1 $2\" in\n");
    for (const struct verb *verb = verbs_all(); verb->name; verb++) {
        const struct flag_list flags = flags_expand(verb->flags);
        for (const enum flag *flag = flags.items; *flag; flag++) {
            const struct flag_spec spec = flag_spec(*flag);
            if (spec.choices)
                console_print(console, "    '%s --%s') offers='%s' ;;\n", verb->name, spec.name,
                              flag_choices(*flag).text);
        }
    }
    console_print(console, "    esac\n}\n\n");
}

/* Takes the word being typed and those before it. Sets `offers`, or leaves it empty for files. */
static const char offers_function[] =
    "_taskloom_offers() {\n"
    "    local current=$1 verb='' pending='' server=${TASKLOOM_SERVER-} operands=0\n"
    "    local word next flags valued kind\n"
    "    shift\n"
    "    offers=''\n"
    "    _taskloom_describe ''\n"
    "    for word in \"$@\"; do\n"
    "        if [[ -n $pending ]]; then\n"
    "            [[ $word == '=' ]] && continue\n"
    "            [[ $pending == --server ]] && server=$word\n"
    "            pending=''\n"
    "        elif [[ $word == -- ]]; then\n"
    "            return 0\n"
    "        elif [[ $word == -?* ]]; then\n"
    "            [[ \" $valued \" == *\" $word \"* ]] && pending=$word\n"
    "        elif [[ -n $next ]]; then\n"
    "            verb=${verb:+$verb }$word\n"
    "            _taskloom_describe \"$verb\"\n"
    "        else\n"
    "            operands=$((operands + 1))\n"
    "        fi\n"
    "    done\n"
    "    if [[ -n $pending ]]; then\n"
    "        _taskloom_choices \"$verb\" \"$pending\"\n"
    "    elif [[ $current == -* ]]; then\n"
    "        offers=$flags\n"
    "    elif [[ -n $next ]]; then\n"
    "        offers=$next\n"
    "    elif [[ $kind == jobs || ($kind == job && $operands == 0) ]]; then\n"
    "        offers=\"last $(TASKLOOM_SERVER=$server taskloom list --limit 20 2>/dev/null |\n"
    "            awk 'NR > 1 { printf \"%s \", $1 }')\"\n"
    "    fi\n"
    "}\n\n";

static const char bash_ending[] =
    "_taskloom() {\n"
    "    local offers current=${COMP_WORDS[COMP_CWORD]}\n"
    "    _taskloom_offers \"$current\" \"${COMP_WORDS[@]:1:COMP_CWORD-1}\"\n"
    "    mapfile -t COMPREPLY < <(compgen -W \"$offers\" -- \"$current\")\n"
    "}\n\n"
    "complete -o default -F _taskloom taskloom\n";

static const char zsh_ending[] = "_taskloom() {\n"
                                 "    local offers\n"
                                 "    _taskloom_offers \"$words[CURRENT]\" "
                                 "\"${(@)words[2,CURRENT-1]}\"\n"
                                 "    if [[ -n $offers ]]; then\n"
                                 "        compadd -- ${=offers}\n"
                                 "    else\n"
                                 "        _files\n"
                                 "    fi\n"
                                 "}\n\n"
                                 "if [[ $funcstack[1] == _taskloom ]]; then\n"
                                 "    _taskloom\n"
                                 "else\n"
                                 "    compdef _taskloom taskloom\n"
                                 "fi\n";

void verb_completion(struct cli *cli)
{
    const char *shell = cli_operand(cli, 0);
    const bool is_zsh = strcmp(shell, "zsh") == 0;
    if (!is_zsh && strcmp(shell, "bash") != 0) {
        cli_complain(cli, TL_INVALID, "there are completions for bash and zsh, not \"%s\"", shell);
        return;
    }
    console_print(&cli->console, "%s# Made by \"taskloom completion %s\".\n\n",
                  is_zsh ? "#compdef taskloom\n" : "", shell);
    print_verb_cases(&cli->console);
    print_choice_cases(&cli->console);
    console_print(&cli->console, "%s%s", offers_function, is_zsh ? zsh_ending : bash_ending);
}
