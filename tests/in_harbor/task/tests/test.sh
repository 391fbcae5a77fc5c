#!/bin/sh
if [ "$(cat /app/answer.txt)" = 3000 ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
