# Fills a folder for each target, below the working one, from the checkout in $1.

mkdir -p archive dockerfile request service traffic

cat "$1"/e2e/dockerfiles/*.txt | csplit -s -z -f dockerfile/case - '/^FROM/' '{*}'
printf '%s\n' '${A:-${B#x*}}"a"\ b' 'root:x:0:0::/root:' >dockerfile/words
printf '%s\n' 'u+x,go=rX' >dockerfile/mode
printf '%s\n' '!**/[a-c]?' 'a/b' >dockerfile/ignore

for example in "$1"/examples/serverless/*/; do
    { cat "$example/serverless.yml"; printf '\0export A="${B:-c}" # d\n'; } >"service/$(basename "$example")"
done

printf '%s\n' '/a%20b?c=d' \
    'AWS4-HMAC-SHA256 Credential=K/20270102/r/lambda/aws4_request, SignedHeaders=host;x-amz-date, Signature=0' \
    20270102T000000Z '?a -"b c"' '%a+%' '*.example.com' 10.0.0.0/8 >request/signed

printf '\0\0\1\0\0\0\0\0\1x\0\0\0\4\0\0\0\0\0' >traffic/frames
printf 'a=b; __Host-hearth-link=T' >traffic/cookie
printf 'lambda-microvms, lambda-microvms.authentication.T, chat' >traffic/offer

tree=$(mktemp -d)
(cd "$tree"; mkdir d; echo a >d/f; ln d/f hard; ln -s ../.. up; touch d/.wh.gone d/.wh..wh..opq)
for format in gnu pax; do
    tar --create --blocking-factor=1 --format=$format --file=archive/$format --directory="$tree" .
done
rm -r "$tree"
