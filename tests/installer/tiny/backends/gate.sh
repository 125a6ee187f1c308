# Notes that a step was reached, and waits for as long as a test holds it there.
echo "$1" >> "$GATES/reached"
while [ -e "$GATES/hold-$1" ]; do sleep 0.05; done
