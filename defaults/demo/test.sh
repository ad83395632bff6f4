#!/bin/sh
# Each line of a *.cases file is: script|argument|what it must print.
cat ./*.cases 2>/dev/null | while IFS='|' read -r script argument want; do
    got=$(sh "$script" "$argument")
    [ "$got" = "$want" ] || { echo "FAIL $script '$argument': want '$want', got '$got'"; exit 1; }
done && [ "$(sh greet.sh Moon)" = "Hello, Moon!" ] && echo ok
