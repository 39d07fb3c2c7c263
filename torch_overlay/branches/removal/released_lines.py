"""Checksums of all lines that each released fix adds (+) or removes (-), on any torch.

`scripts/python -m devtools.record_released_lines` writes this file.
"""

FIXES: dict[str, str] = {
    "all-gather-extension-late-hooks": """
        +7cadd6f7 +adb32997 +b5ec9dc3 +ea6d6a1f +f434bf1e -b5ec9dc3
    """,
    "all-gather-extension-padding": """
        +014af8bb +052bb085 +05dcb8e6 +0bc634f4 +0e1c1cd4 +0ffcdb38 +113a534d +12ebf417 +14e17b2a
        +156a4030 +16524bc7 +16d539f4 +18204c63 +18325fff +18d2f3f1 +191a284d +1a602995 +1b6c9655
        +1c3d391a +1dcb0d92 +1f8e6e64 +1fa66453 +1fc66de0 +2304edce +233e51b2 +24e2e91b +250ba010
        +250bab4f +26bc85e2 +275766a5 +27a79a60 +27d867a4 +29993ed4 +29c6d29b +2a4cec36 +2adada68
        +2ea604b0 +314cf406 +31e9d4a2 +341af8b5 +35723e89 +35f0b2ee +3951201d +3a1292da +3a1ce244
        +3a5fc119 +3bc01a8b +3d4c18c0 +3d581420 +3f95ca96 +4161979c +4164d0be +423aff67 +43c65529
        +443a2aa2 +46730fb7 +467b5c81 +485074d2 +4970e020 +4dff6b49 +4ee9f376 +50af2ab0 +51e59f2d
        +52415b79 +556935fb +57f9cf76 +5aa67da1 +5f096896 +6614d70e +68d1e7f7 +69bfd240 +69f85c30
        +6c437476 +6ca62085 +6edd8575 +6f2d3ebf +6f8b4f4a +75fcd3e0 +76631e24 +77dc7be5 +78ea821a
        +7928a1c8 +799929a9 +7a12f571 +7e7df77e +822fab85 +827919a2 +82acace8 +84f905a9 +8697cbd0
        +89ee7b6f +8b015c5f +8c317c0a +8dadb105 +90b077e1 +90bcd69c +94c71833 +956f4a7f +95d0c794
        +963bb3ff +9699e78f +973217e5 +97e34375 +98517888 +986b46a7 +997a2a93 +9ad403dc +9ba55886
        +9e37f94b +a0ed35c0 +a2506d11 +a2953946 +a4850556 +a5904df5 +a6bf50fb +aa9d4fe4 +abc9b319
        +ac7b014a +ae741e77 +b01d118e +b0ff0b34 +b3c94469 +b43fea97 +b5ebfd1d +b65a4c58 +b7c14777
        +b8669b99 +b901f473 +bad235b0 +bb24d13d +bb4fefe6 +bd54dee7 +bf6e5b34 +c2b14db8 +c38aa01f
        +c39354a6 +c45dba41 +c7d8c2c4 +c7e50a1d +c9775a65 +cba40679 +cd944f90 +ce1ae05b +cfaf99f8
        +d07d378d +d0871158 +d4309951 +d4fe89f8 +d50f99db +d592ada3 +d7d842ed +d9141b8b +e0611e0a
        +e0f94c95 +e25da53f +e29e6ad0 +e431e26f +e444dc07 +e46a1c86 +e4941545 +e4d82bad +e52604bf
        +e92befec +e980f189 +ec6af0c1 +edb4e39d +f03f4ba6 +f17d6ccb +f1c1e7b8 +f368e1bf +f3810cdf
        +f3ab723e +f40dd916 +fa7fbaa8 +fad311d7 +fda9bcdb +fe5c0211 -053cb85f -08c915df -1a81bdd7
        -1d8888a5 -2743cf8c -29993ed4 -327f72d5 -3ebd362d -49731e16 -5c0e969b -5facd274 -63391edc
        -69f85c30 -6f08f0f3 -76221f90 -8b015c5f -90b077e1 -9e12c571 -af659a8f -b1ca7460 -b9beeb33
        -bb58623d -c332baf9 -c39354a6 -cd2833c9 -cf64b533 -eadf86bb -eb8c437a -fad536b5
    """,
    "container-casts": """
        +04524b15 +05573130 +08cc7e01 +0cd99967 +191a284d +1c2a2006 +1cd39559 +20f2c1fb +27d680a4
        +350c4357 +399c65c7 +463f5041 +4769df78 +493b37a0 +4d6a24b2 +560be543 +611358b6 +6b0bd21c
        +6ba18803 +78c8f27a +88c3e174 +8fb59d69 +90864f9b +97a7a3f2 +98ee6a82 +9c8f72bc +9daa5471
        +9eeb20e4 +aa1b2396 +ab3b69d2 +b13797b2 +c0cfef3d +c110e856 +c41ef944 +c7d8c2c4 +ca76eb1e
        +cf7f1d47 +d2c9ee45 +d731f508 +dbfc8dbd +de997ef5 +e1f5df4b +f1de6b6b +f6ec38c0 -01072f0a
        -08fc4cc0 -17a56492 -18b3f247 -190b2f42 -1a809047 -1b97e0df -1be62368 -22026fd4 -2638d484
        -2b839e3e -2bfc79b5 -2e0a6e8a -32bc1d7d -33e807c4 -350d2c81 -396537e7 -39d0baef -3d982349
        -3f925c75 -411da817 -41b65c65 -470a0967 -49827d3a -4d5ba286 -51f34b18 -52567e88 -55d373e7
        -5613d256 -56252d3a -57bcd7ab -5ab3551b -5e1b1610 -64ed7aa9 -68a785ab -6a02f054 -6ce7943f
        -6e31d7c2 -73cd397f -77d87380 -78d633ab -7b40fb1e -7b9b6966 -7d53b21c -853aa7bc -8815f620
        -8c18d99c -8c3901fb -90b077e1 -972528d9 -984ab46e -98700149 -9c82fe44 -9fba4072 -a2477623
        -a6647a78 -a71c83bd -ac80c4ab -ad2afe17 -ae56f3a9 -b4db6ace -bb09d35a -bb609a72 -bb7d593f
        -bc2270f2 -beb75f07 -c0a9e6f9 -cf6fe09e -d16e8109 -db94c72a -e5219b2e -eb5844e2 -f1b63c35
        -f5653110 -f7d74e3d -fcb6e20c -fd860105
    """,
    "container-copies": """
        +012035eb +02532ce3 +02ca8c66 +037ea940 +03975658 +049cfccb +04b8e370 +05fce2c5 +06d868c6
        +074cad37 +07f32567 +07fa51b8 +088400e5 +09c51626 +0abd897e +0ba40d6d +0cf2fcf4 +0d80b0d7
        +0ed425dd +10d28064 +112258e4 +113f9257 +12eda23d +13e32adf +13f94a80 +1670f826 +16f1dacd
        +18708aca +189215e1 +18929029 +19b57e76 +1b088135 +1c1c5528 +1d746cfc +1d9fe922 +1e5db80a
        +1eec4303 +2155f490 +21f6d07c +21f7699c +223cc019 +22b859dd +2324a808 +23597001 +23afd091
        +255f4844 +2581fa6a +258aacd2 +258ee265 +28675aa8 +28e231cd +2950afe0 +296d689d +29b41b5d
        +2a218804 +2a3ac141 +2a4d8d83 +2a86c0b0 +2a99e2cf +2b7301c0 +2be1b350 +2c77e0b4 +2cd7e160
        +2cefdfb3 +2d433a61 +2e7c919a +318128af +31945e31 +31bf8c22 +33970c09 +341af8b5 +350c4357
        +3578c9d9 +35ca06d9 +36e00f0f +3707a639 +3747e1f7 +37676bff +377e44c7 +383c3951 +39e691fa
        +3a0c610f +3a599438 +3b097d68 +3b68c8c4 +3be9fabc +3cc7df13 +3d629f68 +3d8faff0 +3da457fb
        +3ebfc8b6 +3f122d3f +3f46772c +3fe20e20 +3feb9d89 +3ff0954a +416d0967 +41bdc284 +442e46be
        +4437ef15 +44498240 +4489e992 +459c8146 +468f9666 +49827d3a +4a0fe3f8 +4a7e0354 +4ae4ce5e
        +4b042ebc +4be97438 +4cc635c2 +4d97fb0e +4e1199ea +4e81a984 +50433653 +51cde3f9 +51eada83
        +5203df17 +529ca2bc +5308a446 +53888605 +55cf4ebf +577c1ce2 +57c6798c +57f9cf76 +57fdab76
        +585fc86a +59050d7a +5956d913 +597ce973 +5a862f18 +5b423814 +5d5c2d6e +5fdceab0 +61212419
        +61a3df4b +62450ccf +6256b4a9 +62a98b14 +62e64225 +62fa1ae1 +64284133 +6448a34d +649697f8
        +64c751ff +64ed7aa9 +65bffef0 +67ff3b55 +691e5852 +694ea40a +69d4c552 +6a1d4740 +6a9e0ce4
        +6aaabaa4 +6ab7f9f9 +6aff3da2 +6b72b1c3 +6c47292f +6ddc56c3 +6e075cda +6e31d7c2 +708939fc
        +71d637fc +71dc679b +7208332c +744bb40e +74b74edf +74e84da5 +759ab584 +7621e2ed +76cd43c6
        +76e80c41 +7753ff27 +77efd2ff +77f00aba +7883ed88 +7900d99c +794b5cbc +795859c6 +7b6c72db
        +7b6df092 +7ba2b331 +7bf9f25f +7cbaf0f0 +7ccdb9aa +7e5e67f7 +7ef0d071 +7f86ee72 +80fb71cf
        +81813a45 +81ed711b +8243034b +824e1af3 +83043e59 +83339a5e +848b03ef +84adcae0 +84ba75b0
        +87324a23 +880dec91 +88623ba5 +89102728 +8a37ade7 +8a583632 +8a7a55bc +8b015c5f +8b0d2836
        +8bc9f8b1 +8c121678 +8c4b39b1 +8d47aabf +8e5f629e +8e664aed +90b077e1 +933213b7 +934f0aef
        +93a64184 +94c71833 +956ccbaf +9761d3af +97d59277 +981945ed +99a0ff94 +99ff4fea +9ae1d45f
        +9b068e9a +9ba1ffc0 +9d210648 +9ea9e20f +9f0b2fb2 +9f310941 +9fd9ad62 +9fe75f7c +a02e25ed
        +a129fc57 +a2048e01 +a35485eb +a6058769 +a6fc8bbc +a747c2c5 +a79e3f0f +a7e54d36 +aa9d4fe4
        +ac62f83a +ad319005 +aeb26fb7 +af45943d +afe7b211 +b003848b +b245078d +b2cc4849 +b2e5b503
        +b390fe31 +b417aa19 +b4307894 +b47e4e85 +b4c9d598 +b526c141 +b58fecc9 +b5a5e9e4 +b65a4c58
        +b6a9f3ec +b90ba016 +b9562ebc +b99dcbaf +ba08dc49 +ba160800 +ba79d46a +bae2f936 +bb4301d5
        +bb5963e9 +bb609a72 +bb7d593f +bbcf04d4 +bc853103 +bcbd3892 +be213cbd +bf0c39a8 +bf22c4ba
        +c01377c1 +c019b2d4 +c0ed6ae4 +c0f8eb70 +c1729622 +c2446611 +c2ddfa35 +c3048a7d +c39354a6
        +c3bb9742 +c4c35253 +c5d66806 +c64cc1e6 +c65f8817 +c66e9e02 +c6b03228 +c77af92c +c7d8c2c4
        +c841808a +c8b78faa +c9cf544c +cb888e4e +cb9ac5e5 +cc1cda8e +cd115a48 +cd8f4f39 +ce747422
        +cf8f2a25 +cf92a502 +d109cc9b +d24eed8f +d3466e69 +d34e9bc4 +d38a0db1 +d454b877 +d67edf59
        +d75a34da +d76d989c +d787dd24 +d7a37ce3 +d7cf6481 +d9552ec0 +d961c0f5 +d9fa1189 +db81ac60
        +dbd31357 +dbfc8dbd +dc190287 +dc1b5a87 +dcebc710 +ddc83a43 +de8eaf33 +df1c6f2a +dfb02a28
        +e0c31e34 +e1a8a041 +e1d31d99 +e1e48673 +e2107f0f +e21fe413 +e418db60 +e434cb43 +e448f05b
        +e47ed854 +e4d82bad +e5d9d328 +e68d14d7 +e84cf11c +e8755e78 +e89bbd72 +e8d46841 +e90a711e
        +e959a315 +e95b780c +eaafcd1e +ec1084b0 +ed01c0d1 +ee0d6fd2 +ee3b7bcf +eff67e05 +f0f6fa23
        +f11d9f49 +f16628c0 +f31e5c53 +f33b9254 +f362e276 +f4be543d +f4c24790 +f548c2da +f6b5ccad
        +fb715607 +fc0036ee +fc4e0853 +fcb6e20c +fd11b3ee +fd176307 +fd4174af +fd601d9a +ff244eae
        +ff771d55
    """,
    "container-outputs": """
        +0161957b +0255db83 +03a048bd +0759f94f +07f55bd4 +086c803e +08c10200 +0917ff8e +0a32c30c
        +0c987621 +0cf90c0b +0d1b1749 +0d7eaad6 +0d9a823a +0e1edf41 +0e727afb +0f25ed45 +1183ed43
        +11fee029 +13e32adf +159888c3 +16f44d0b +1dfbedf4 +1e9d6b7c +23bfdf16 +258aacd2 +261c82ff
        +27b5add0 +29a14cac +2c77e0b4 +2ea8953e +2f8c67db +32887a3f +33c9d1f7 +37676bff +38b604db
        +38bdaf9e +3a8327a0 +3ce2eea1 +3f122d3f +3f46772c +3f899dd3 +42358f1c +448b42cf +4a8b23e6
        +4df65676 +4f1ca1af +526c5a73 +54075687 +5703fcd2 +58234f63 +58965f83 +5b9a6b7c +5c6ebcf5
        +5e96322a +5ee76779 +6256b4a9 +639786c3 +6655c1ae +6766d4e3 +6799d861 +69b4dfca +6bb40e00
        +6e31d7c2 +6f206fec +706cee20 +70c7fa81 +71828222 +73fca711 +76f91a8d +77e1caa4 +79fd3152
        +7dfe6ca6 +80fb71cf +80fbe361 +8352f6b4 +880de82f +8896d047 +8b015c5f +8be7dabf +8d492839
        +8db4a185 +8f015216 +8f9147dd +90b077e1 +90ec7417 +93a64184 +95224d46 +95b481cb +95f8ac39
        +973cf495 +97d59277 +981037cf +9a23531b +9cd67ad1 +9d7d2622 +9e84c6bf +9fe75f7c +a02e25ed
        +a07b7636 +a201c549 +a3e0c286 +a5207230 +a5eee9b1 +a61a571a +a67bdcb8 +a79e3f0f +a7ba0621
        +a904312c +a9e23d85 +ad3ee5ed +aff033e3 +b0e466bf +b351bc1e +b3b549bd +b508fff7 +b5282978
        +b5a5e9e4 +b60f30b8 +b65a4c58 +b72a2721 +b90ba016 +b9127cef +ba79d46a +bcaa748a +bdfa7fba
        +becf9d7e +c02bab41 +c0545678 +c0f8eb70 +c37a909d +c39354a6 +c5a7302c +c5d66806 +c65dcf51
        +c9cf544c +cb993daa +cb9b66b9 +cdef65d3 +cef62eba +cface5c1 +d0dec837 +d1583ae6 +d6dd9083
        +d7b86bf1 +d942928c +db810bda +dbfc8dbd +dc1b5a87 +dd80daed +e4d82bad +e60af6f0 +e60c299b
        +e74ee85c +e8755e78 +e959a315 +ee19d631 +eeae3652 +effc54ec +f4a6418b +f577a09f +f59e6050
        +f5c16b7c +f5d590d6 +f73cc60f +fa4e4d08 +fa8501a7 +fad844e8 +fb5f1c2e +fd3df5dc +fd9dee5f
        +fe9c33b9 +ff6f30cb
    """,
    "container-traversal": """
        +003986fc +00ca1f93 +01400323 +01438f64 +014af8bb +018c0d1a +01929789 +0225101c +02532ce3
        +0287b9d3 +02cfd959 +033d82e9 +03464a50 +037ea940 +03975658 +0452d0ae +047d28b5 +04e0fc0f
        +05218c6d +0527fd8b +055b51d6 +067c710a +06b62baa +0784d460 +078a1ad9 +080361a4 +081ee594
        +085c7432 +088acc13 +08d1471b +08e44105 +08fc4cc0 +09eab1e2 +0a32c30c +0ab13d1e +0ad818d8
        +0b4afad6 +0b8d84ad +0b8f3ab3 +0b949098 +0be9ebcd +0c5edd5c +0c7c50da +0caa5f91 +0d5bda18
        +0d9792eb +0d9f4e5c +0de10fd7 +0e62f9cb +0e727afb +0f0a7640 +0f1cc647 +0f2405f5 +0f334372
        +0f4c5113 +0f6161c1 +0f717f69 +0fda0ec9 +0fe0ddba +0fed30cb +100b9ba0 +101218d0 +1087a79c
        +1090bee9 +109c006e +10ac732d +1151c726 +11abace0 +11c75a39 +11fee029 +1285af67 +12b7758d
        +13d65c0a +13e32adf +14123186 +14266860 +14748f3d +14819430 +1482c2e3 +148d057b +14fc779e
        +1524229e +167caccc +167eb5f6 +16f44d0b +17fb50ee +1803a7c1 +1860ddca +1943e4b4 +1aab502c
        +1acb21b2 +1acb5bb1 +1b088135 +1b3be91d +1b7fe11a +1b89235a +1bc4b193 +1bc923e7 +1be2020b
        +1bef34f7 +1c3e97ab +1ce73bc1 +1d341c99 +1d711261 +1dccbc3b +1dfbedf4 +1eb536f1 +1eec4303
        +1f960d2a +20abdef7 +20f993c9 +2182403c +21942ab6 +21ee0bea +22e5f787 +230b7235 +23404847
        +23597001 +23783d59 +23d14934 +2471c524 +24cb9f5c +24cfee0e +250763ac +2531e23a +258aacd2
        +258ee265 +25cd32a2 +25ed22f3 +261c82ff +26970169 +26986211 +272d9f35 +27475939 +27d8768f
        +2827a8d7 +28b103c3 +28e231cd +2950afe0 +29a99a19 +2a864041 +2abe1cc2 +2b7301c0 +2baf6994
        +2be1b350 +2c77e0b4 +2cb37304 +2cdce5e6 +2dac46f8 +2dc0eb79 +2dc28d63 +2dff5764 +2e1da15c
        +2e2a2068 +2fb2e8eb +2fbb098d +2fc7f3d2 +30052208 +309374ba +30ea7e8c +314a9f7c +317ec3cb
        +31945e31 +31bf8c22 +321a4425 +3251c085 +32887a3f +331f1961 +33c56022 +33c86179 +33d51738
        +33e9033e +341af8b5 +3561fccc +3576ad45 +35782cd8 +35f4f2f2 +371c3d03 +373deaba +37676bff
        +379b6e93 +37ad8870 +37edb140 +380234aa +381d9d4b +383c3951 +38a6f0b6 +3936fd68 +3996125e
        +39fbd6b9 +3aa9a63d +3b097d68 +3bfb0fb1 +3bfef027 +3c1488da +3c18f27f +3c36467b +3c866ef5
        +3cc7df13 +3d0d872d +3d4bc853 +3d61d35e +3d6d2df7 +3db2b23b +3de2b761 +3e06c90a +3e51efa8
        +3e65aed9 +3ed8e5cb +3f103e0f +3f122d3f +3f46772c +3fa3dc3c +3fb18d53 +3fd37938 +40192a04
        +40732221 +4084ccee +40b57115 +40e625fb +41670736 +417c42d0 +41991591 +4199a09d +41c93d7b
        +421df766 +42370bb2 +425f3022 +43046e22 +431734d1 +43520288 +438f5ece +439e2085 +43a0e742
        +4403ca8c +442e46be +44498240 +445d1634 +4467496c +44a18174 +44e69e02 +455e0632 +45704c65
        +459c8146 +45aac0dd +45be695b +4643e413 +4658684c +46794816 +468f9666 +46a9d513 +46b669f0
        +470c822b +4721442c +47487e3e +475805cc +4758646a +4784b6b5 +481aa76c +486daa2d +4899d5d7
        +492e8c75 +496100ec +4962b2a0 +49827d3a +49dd6b2a +49e33c56 +4a035871 +4a0fe3f8 +4a432186
        +4a6a12e4 +4ae44968 +4b042ebc +4c13953b +4c7429aa +4cc635c2 +4d52007c +4d6a24b2 +4d93bc03
        +4dd83dce +4df65676 +4e059f3f +4e1199ea +4e318ac5 +4e38b382 +4e3a83d5 +4e81a984 +4ea5ab97
        +4f0f8db9 +4f8bb7a6 +501d0ec5 +5107bb78 +5113157f +5125d310 +51bc932a +51cde3f9 +51d12602
        +51e8518e +51f1517e +520b8032 +5223dfff +529ca2bc +52d79091 +5308a446 +5325636b +53341b89
        +53415dfe +54075687 +542a7fa7 +5434f5a4 +548c1281 +54e773ef +551099d8 +5606fd53 +560be543
        +561357b3 +563c3771 +56684d6a +566887f6 +567d6cd8 +56d3b070 +5711bb90 +57600571 +577c1ce2
        +5784a58a +579d7f53 +57c6798c +57f7f2ad +57f9cf76 +58823a4e +589d0afe +590123f8 +591dc26e
        +5956d913 +59596cb2 +59e7072a +59fa9341 +5a862f18 +5b000be8 +5b423814 +5b9a6b7c +5bb76557
        +5bfb82eb +5c1233f0 +5c3085aa +5c97ee4f +5cbb6dc3 +5cea8859 +5d1f685c +5d79dcf3 +5d888316
        +5d9f5d4c +5df0d6af +5efb7f0e +5f40b43c +5f56ecfb +5fecb789 +606e08fe +60911490 +60a6fbb9
        +6139d2b9 +613ffe94 +616d50ee +61c538c1 +61fc3afe +61ffa8f4 +6256b4a9 +625777cd +6268040c
        +6297879b +62a98b14 +62e64225 +62fa1ae1 +631ef285 +6333891c +64284133 +655d199c +658bd5e3
        +65b7531a +662b782d +665f507c +66babe6f +66ce17cb +66e51426 +66f6b0eb +6720c6bf +673a374e
        +673e7a52 +67432889 +675bc76b +676b4e8b +67e29932 +6812d3a9 +6833d5bb +68525199 +685ea606
        +687f0af5 +68df1f8b +68ebeb7c +694eb820 +6997ef58 +69b74eb3 +6a98e8ff +6a9c2d7c +6a9e0ce4
        +6abf015b +6af5453d +6c4dd021 +6c60533f +6c68bcef +6c9b8b45 +6d6d7408 +6d816e42 +6d8a2fb5
        +6e30600f +6e31d7c2 +6e9333f9 +6eda8aaa +6f2d3ebf +6f2e588d +6f6f2b12 +6f9d3ce2 +6fb07235
        +708939fc +70bf4e15 +70c7fa81 +70d324d3 +73355894 +733be935 +7362dd93 +73b381ea +73e95cf3
        +73fca711 +7416753c +74b74edf +74d5ecf9 +75571532 +75fbee62 +762c55fd +76682f04 +7753ff27
        +77742300 +777b3e59 +77efd2ff +77f00aba +782515bb +782db197 +787999e8 +78ce4db2 +78dbf321
        +792e8b6f +794593ea +794b5cbc +79617307 +7a6ee9cc +7a726e60 +7a9d8257 +7a9e212f +7b4452ce
        +7b472fb3 +7b686dae +7ba2b331 +7baa9c90 +7c12e480 +7c3784fe +7c4d2821 +7c588882 +7c5ae270
        +7cbaf0f0 +7ccdb9aa +7cf08528 +7dafd884 +7dfe6ca6 +7e3d375e +7e5e67f7 +7f089a63 +7f4c6e57
        +7f572a58 +7f68685e +7f86ee72 +800dd4c6 +801a6698 +80fb71cf +813d30ff +817e8471 +81813a45
        +81cffc7c +81ed711b +83043e59 +836f065c +840481ba +84dd9262 +8500a16d +852ae87c +856a5aa8
        +85b6e595 +85d2773f +85f22fc4 +86c8668a +86fdc22a +870e3d9b +870f3bfa +8718aaa0 +880ba6f8
        +880de82f +880dec91 +882d4d94 +88503af2 +88623ba5 +88dd5612 +88e5161e +88e671b4 +88e9e399
        +88ecd03f +894a4a43 +8a90aba9 +8aa497b8 +8aa5edff +8b015c5f +8bc6dbbb +8be7dabf +8bfc1f1b
        +8c17aba0 +8cb08dc6 +8cb2a51c +8ce5e438 +8d2e7cf5 +8d3ed263 +8d47aabf +8e5f629e +8e664aed
        +8f41e7a8 +8f9b82cb +90b077e1 +90e08592 +90f7479b +91639c06 +9163b039 +91700351 +92232e83
        +92df37ba +9341ebb7 +9377ded4 +938bcb4d +93a64184 +93acdcc5 +947dfacb +94c71833 +94caddec
        +95224d46 +952ba055 +955090fc +955f8f08 +96310eb1 +97004cc6 +97308d29 +9761d3af +977f7eaa
        +97b4869f +97d59277 +9804199c +981037cf +98700149 +98b4d570 +98f75ae9 +9943e7b7 +9997d52b
        +9998a862 +99a3e051 +99f393e3 +99fcc295 +9a1a5d33 +9a2a073b +9a378c93 +9a3ff7df +9a448fc0
        +9a7e2c91 +9afa9186 +9b792389 +9bc85d68 +9d226513 +9d2ab280 +9df9ee19 +9e59f996 +9e87939f
        +9f310941 +9f75932f +9fe75f7c +9feb69a4 +a02e25ed +a07b7636 +a0fda53a +a1b33d3c +a1d99cef
        +a2048e01 +a23654b3 +a2e2b4a2 +a3264cad +a363d1eb +a38a1836 +a3b8e67f +a3d701a5 +a3e0c286
        +a3ec8b6a +a445e18d +a4598814 +a5e3e62a +a5eee9b1 +a5f0c4b2 +a6378d31 +a6dd2ee0 +a6e1275f
        +a747c2c5 +a7525169 +a7746b43 +a77c94cd +a79e3f0f +a7d4091d +a8541c92 +a8604e74 +a8dc45fe
        +a8df6ed6 +a9abf4fb +a9b34c8d +a9c380a7 +aa1b2396 +aa1ee2b7 +aa7aed69 +aa804d38 +aa875d39
        +aa9d4fe4 +ab6ff0e7 +ab885fce +ac0362e4 +ac62f83a +ac8cdfb7 +ad311871 +ad319005 +ad46f719
        +ad71162d +ad74edfc +ada41857 +ae758fc5 +aebd1820 +aee49238 +af31047c +aff033e3 +b01e0ec9
        +b0864fe1 +b0aca461 +b0bcf414 +b0dfb00c +b15abe39 +b1670bf0 +b1898269 +b22a1855 +b2e5b503
        +b3701020 +b390fe31 +b3bc88a1 +b3d60552 +b40f75d9 +b433d76e +b508fff7 +b526c141 +b5481ec0
        +b55d1c74 +b5c0da4d +b5cbfcd5 +b6248996 +b65a4c58 +b6f28a22 +b72fa40e +b72fb3cb +b7445db0
        +b7d2d781 +b82aefc6 +b872b2e3 +b8ccbdf7 +b8e0d8e6 +b8ecfa68 +b9002428 +b90ba016 +b99d3f8d
        +b9c15ad6 +b9fbcf57 +ba2b8079 +ba32c894 +ba37a468 +ba9a6041 +bb4301d5 +bb6ad2f5 +bbcf04d4
        +bcfc44f5 +bd038153 +bd872f0d +bdd0ab1c +bddfd58b +becaf6ac +befbbf6a +bf43a885 +bf804f95
        +c01377c1 +c019b2d4 +c01b6af0 +c0545678 +c077a0e7 +c0f8eb70 +c10d6d81 +c23831f8 +c2446611
        +c2691cd3 +c28c1070 +c2a6534a +c33d154e +c3772577 +c39354a6 +c39ef9cc +c3bb9742 +c3e0df5b
        +c3fed076 +c44ddd52 +c4e7f6f0 +c51f121f +c5d66806 +c6048ea9 +c6375174 +c64cc1e6 +c65f8817
        +c6b0ecb7 +c7965dff +c7d8c2c4 +c809dc18 +c8865026 +c8e6b5ef +c951597c +c9739959 +c9caa314
        +c9cf544c +ca71a400 +cab3b0a2 +cad3dd35 +cad59729 +cb640c6c +cb888e4e +cc09da23 +ccd31902
        +ccd469ad +ccd6d722 +cd8f4f39 +cda4c542 +cda50c7e +ce188fc2 +cf4e15f0 +cf737e66 +cf8f2a25
        +cface5c1 +cfae2a4b +cfd921ff +d01608cb +d03fe7b8 +d06750cb +d07ddc9e +d0b356cc +d170d78f
        +d2c30ac4 +d2e6d48f +d472ff6c +d58c2db1 +d67a577b +d698c2cc +d711e423 +d76d989c +d787dd24
        +d79262c1 +d8030fc0 +d835c34e +d89037e0 +d89b7513 +d90c8fe2 +d961c0f5 +d9a445a9 +d9ad0616
        +d9e2aebc +d9f96259 +da26d1de +dad37a92 +db9f7bf3 +dba868dd +dbfc8dbd +dc1b5a87 +dc24fd9e
        +dc5cafb0 +dc9895bc +dda54dc5 +de103b84 +de374821 +de414777 +e101e596 +e13b60e4 +e17b5943
        +e1dd0b6b +e1e0f1f2 +e1ef9e25 +e2107f0f +e2294a8b +e24136d7 +e276efae +e27a1b36 +e2bd8194
        +e2e4f578 +e351d85c +e3e20454 +e418db60 +e4762430 +e4d82bad +e4eba454 +e527b00d +e5d2bcee
        +e60af6f0 +e61cc4c1 +e624679b +e62a77f4 +e68d14d7 +e72727cb +e73e6862 +e764372b +e78c1652
        +e80eace0 +e81b0bd9 +e8755e78 +e8b56ccd +e959a315 +ea2c4f19 +ea381d42 +ea45ede7 +ea523b6f
        +ea77d9b5 +eaf5afba +eb401157 +eb650ae8 +eb8dd5ae +eba90c1b +ebbe52e4 +ebc076e1 +ec13dd46
        +ec482ba8 +ec4dc829 +ec52b185 +ed0fa5ad +ed3d5c93 +ed990bc0 +edc55518 +edc991b7 +ede563df
        +ee0d6fd2 +ee95c408 +eec24185 +ef330143 +ef7146f7 +ef874397 +effc54ec +f017db19 +f039cc56
        +f0dbfc38 +f11d9f49 +f16628c0 +f171c953 +f1bc517f +f1d223c4 +f2a1f17e +f2f4df88 +f3559937
        +f4c24790 +f59e6050 +f73cc60f +f74889a2 +f77e7457 +f8d6b12d +f9839dc2 +f9b28f35 +fa85c7ab
        +fafadb4d +fb2fb86b +fb7ee57b +fb9116ae +fba000d6 +fc0036ee +fc2a3370 +fc62af6b +fc657da4
        +fc813efd +fcb6e20c +fd0b54ff +fd9ab371 +fe0422a9 +feb25735 +ff0596a2 +ff244eae +ff62b83f
        +ff68f52a +ffa4a85c +fff9475f -36b49c49 -3f383a6d -418bfa3b -6c4eb507 -869e8d1e -88ecd03f
        -8b0d459b -90b077e1 -9a24be92 -c600639d -c7d8c2c4 -ce7fca01 -e9d608cc -eb335e33 -f11f9a0c
        -ff536fc1
    """,
    "dcp-async-save-leak": """
        +031147db +39af7e80 +45d17764 +55b41219 +57bef38c +95182eaa
    """,
    "dcp-empty-param-group": """
        +13e32adf +18ef493d +4ae0fac0 +6d3d3976 +a4802b64 +bef4a8a7 +d4a00586 +e699e679 +ebacc855
        +fb3d8990
    """,
    "dcp-flattened-shared-params": """
        +13e32adf +ab0a8ff0 +d9d75392
    """,
    "dcp-flush-before-sync": """
        +5f45354c +6867c5dc
    """,
    "dcp-frozen-optimizer-state": """
        +001aa067 +0329eb0e +033f28ae +03feeb47 +06ad244c +0a5ac405 +0b1ea715 +0b25856a +0ce8aef8
        +0d9d7014 +10c29978 +1193679a +13015353 +1602320c +191a284d +19ae504a +19bf96fd +1ba38a90
        +1d13c920 +1f2b72fe +207f786d +20950755 +22740885 +22ca1040 +237f6c95 +275e4fb8 +28b99987
        +2971ac02 +2affbeaf +2c77e0b4 +373dbb1e +37619480 +38d5e067 +3ccdaacf +3e291153 +3ee057fb
        +3f0bde27 +3f57c40d +4152d1f9 +44cfe8cf +46eee083 +47ad0124 +49df2bae +52222ac0 +527612d2
        +53003f8b +57f9cf76 +586cd05b +5c14506f +5fde8403 +6146e1ab +68135fd3 +6a4a1a8a +6e31d7c2
        +7169e13f +776fb9c4 +785b04f2 +7cce9c58 +8050c183 +8401b4a4 +8db356ec +90b077e1 +982c8f94
        +9b022829 +9cf8eaeb +9e84ec04 +9f35b3f1 +a256595b +a3892842 +a4fa7c89 +a79e3f0f +aa83a170
        +aa9d4fe4 +ad6c1cf6 +afa6ade9 +b0143620 +b41f0bbc +b569cf39 +b65a4c58 +b77936fa +b90ba016
        +b945450b +bde2ebe0 +c1f50c47 +c3136be9 +c341c285 +c582ce66 +c69e6114 +c6b89750 +c7b99463
        +c7d8c2c4 +ceb16495 +cf281f3a +d04e5fb4 +d39a3e50 +d9fa3b18 +db363674 +dd257554 +ddf404a6
        +e4d82bad +e74315fc +e95aeb1f +ea36305d +f0599018 +f093b8b4 +f0a05745 +f111d8bf +f30abff8
        +f3e82e46 +f5488bdb +f710f31c +fcb07420 +fcb6e20c -c2ccde2a
    """,
    "dcp-fsdp1-broadcast": """
        +4a842b97 +9f79f44e +f498ba52 -4d4b4916
    """,
    "dcp-fsdp1-process-group": """
        +542ae1fc +6d735cc4 +7cdc04e6 +9e7ec35a +b5305846 +bdeb8cdb +c5d66806 +c7d8c2c4 +cd9ffd64
        +eb5f4b07 +ecb8a79d +fab3d95b -f5da5d3c
    """,
    "dcp-initial-optimizer-state": """
        +03470899 +0527f7c4 +0667acf6 +08d2a32f +0b1ea715 +0c52fe1e +0f95fd12 +13e32adf +14becb69
        +1d04ff14 +2197bb79 +23176df8 +27e7f6a7 +28062ff0 +2c77e0b4 +2daf36e1 +40e6437d +416d2458
        +47ba2444 +48013fcd +49573b7c +498a24db +49df2bae +4f241fa5 +4f2eafdb +55352cbb +58cb0b29
        +5aa34878 +65424f7e +6f074e8b +7215e5e6 +72c46bb3 +7d358006 +80f787fc +8693e6c6 +87a28731
        +8b015c5f +91856353 +97387634 +9fdff46c +a55516d0 +a79e3f0f +aa9d4fe4 +af7e3022 +b302a726
        +b65a4c58 +b7e86ec3 +b90ba016 +b91421a7 +b945450b +bca864ab +bcefe49f +bd6d4ad2 +beda9c3a
        +c39354a6 +c496ae08 +c4cfa37c +c6b89750 +c9cf544c +d089650b +d2a37a05 +d86af70c +dea7fa46
        +dee3d8f3 +df24f985 +e1f1de59 +e2e64cbf +e31e014b +e4d82bad +edbf5335 +efa8d087 +f3e82e46
        +f878041d +fadf31e2 +fd102337 +ffe3b5bc -bd6d4ad2
    """,
    "dcp-load-unstepped-params": """
        +002c0657 +03e9ef90 +059a3698 +06c32508 +07e6be6a +0b0e55df +13e32adf +1a64ca4c +2c77e0b4
        +355f0287 +428a42f4 +437a49f2 +472cb329 +4cd6086d +5a63d4e0 +6110ea31 +64c212f4 +64f4d4c7
        +67d129a3 +734dc80e +7391438c +73a5aaef +7e623ea2 +90907ca7 +90b077e1 +91b500e6 +94a5e090
        +97cf74d4 +9ae40924 +a89365e7 +b20afa52 +b4e29278 +b5a12208 +b65a4c58 +b90ba016 +c39354a6
        +c53dd74d +c629f57c +cc03d970 +d13334ee +d67ef38a +e4d82bad +f05a7871 -57b643ca
    """,
    "dcp-model-leak": """
        +a8809acc -6ade2e87 -7570b857
    """,
    "dcp-non-strict-load": """
        +13e32adf +355d9cb1 +3f1d7f1b +4d95db4f +5df7da29 +9c3f2a0f +b8c881dd +c6a44f1a +d5e2b34c
        -505cbfcc -5df7da29
    """,
    "dcp-partial-optimizer-state": """
        +291016eb +2ab8e646 +3931aa19 +49df2bae +72cb5a0d +7f0b2d55 +8401b4a4 +93d876f0 +9717d58b
        +99a7d52f +a4fa7c89 +aa9d4fe4 +ad6c1cf6 +b945450b +bf1ac200 +c7d8c2c4 +d5d50202 +f3e82e46
        -7f0b2d55
    """,
    "dcp-plan-cache": """
        +29b68e26 +49407b53 +8baf9241 +8d96ebb4 +9343f3a8 +9f6d65cb +cc59785c +fe23bb8c -49407b53
        -68dec7c2 -90b077e1 -95873939 -9f6d65cb
    """,
    "dcp-read-error-deletes": """
        +0205e9a8 -3a88b4cd
    """,
    "dcp-returned-metadata": """
        +e232878d +e9d3d6d9 -a1f2e9f2
    """,
    "dcp-stager-reuse": """
        +39af7e80 +45d17764 +5c46cbad -d6c39e30 -e69daefc -f34a0ad1
    """,
    "dcp-writer-thread-errors": """
        +007a53b1 +2cccfc6c +2e3fd954 +335e5a9f +6e0deb6c +9578ce95 +aa9d4fe4 +f22f097f +f68ef420
        -4a7e3303
    """,
    "ddp-container-outputs": """
        +00eb53b0 +05ccf4f6 +09aca007 +0ca43507 +0d7eaad6 +244da62d +29e7df93 +2b5262a5 +2c41577e
        +2d5655ef +2d6cc478 +3e07d334 +3e465c8a +451dee22 +487c9a2c +4a6a1bc0 +54580bca +5648af7c
        +576bbab6 +5c2144c6 +5cc68552 +5da94d81 +5e96322a +6071c24d +6196f2fa +627baafc +6454f03f
        +68331401 +694f494c +7becc6cd +7c6a3d23 +7f3a38dc +84750607 +88677edb +8e262f43 +8fba837b
        +90b077e1 +939fa7d3 +9c907287 +9ccab8a6 +a1b0deeb +a26274ad +a6dd2ee0 +a79e3f0f +aa9d4fe4
        +abad9a40 +b01227e6 +b1b77701 +b8f1e3b3 +bbadb5be +c3f4c36d +c8d3fa4f +c9767490 +cface5c1
        +d18ac04e +d8d483dc +d91914b0 +e108d0e4 +e370416e +e611b41c +f44c1c4c +fde809ba +ff7605e9
        -2b405e78 -3d99d8d5 -50694881 -76bbe513 -87bfadb5 -beb60add -cd8b4faf -effeab04
    """,
    "ddp-containers": """
        +064c61aa +07459be0 +0877f20c +12d4399d +1a1598cd +1a649a97 +1c3e97ab +1f2403a3 +1f88afdd
        +211bd7d7 +214d4f4e +36b992a8 +380c7dfa +398eda77 +3e5362a2 +3fb18d53 +40191123 +451dee22
        +463f5041 +4812d6db +4c527381 +5237d631 +535c47a9 +576bbab6 +5b35251a +5c3920b8 +5e3c1d94
        +6251488e +627baafc +675dbc81 +68b9cb26 +6c4dd021 +6fef5b9a +71c1f4a2 +739d5d88 +752c3555
        +762c55fd +77ee0f48 +7832fcee +80fb71cf +84750607 +8741346b +89a87445 +90b077e1 +91fcd5d9
        +92232e83 +927632a3 +92b799b9 +96c57cf9 +99ebe718 +99ee3ceb +9a4b1ef8 +a1b0deeb +a2e9af7d
        +a79e3f0f +a8135832 +aa160e7a +aa1b2396 +aa9d4fe4 +ab8bf8c6 +ace15348 +b3dd46b6 +b4a02b2a
        +b57b2653 +b8f1e3b3 +b9ab3bc9 +bbacfb62 +bfa38c8b +c462a0f6 +c62d7188 +c8939833 +c8ba024e
        +ca758e7a +ca76eb1e +cd97b340 +cda8782e +d07744d0 +d0d40459 +d165ead6 +d3fa522b +d654233b
        +d91914b0 +d9ff4197 +dbc4a952 +de1c6222 +dea7dd17 +e15b8095 +e3491887 +e6720f38 +e9523b89
        +eb6bcc71 +ec411bcb +ed229545 +f0136f2a +f3e82e46 +f459ae86 +f603733e +f74889a2 +f8738074
        +f913e52d +f960aaba +fcef17c0 -077f5ff1 -0c595c6d -10432037 -1c7d17bf -1e0a7982 -23e57189
        -264b97ff -26a4e25e -26cfca6d -2a57ca66 -2b405e78 -3164ee0b -32fe28b4 -380c7dfa -3888533e
        -3d99d8d5 -3e07d334 -43533d2a -454a7662 -4bbfb7e4 -4bc5755d -50694881 -5163a28e -525bd727
        -53b15d30 -5474e62e -55bfaf4a -5600a1c3 -5613112b -6437a543 -6e31d7c2 -71365c56 -7bcb232d
        -7d85a350 -87bfadb5 -8c8ec086 -90b077e1 -92232e83 -9c7a7fe5 -9dc7ec21 -a245cc92 -a4cdbb20
        -a64f4305 -a6602c8e -a827f18f -a89216dd -b57dd2f6 -b6752b95 -bbca7cbc -beb60add -c3dd8afe
        -c62d7188 -c7d8c2c4 -cd626dc6 -ce292316 -cface5c1 -d4bf1a68 -d7ec3070 -d9f8a61e -dc854dc5
        -dd7ed4b5 -e7b74777 -e7cc5cd2 -e8d8719f -e973810b -ea82af43 -ed229545 -ed99c442 -ef8aaaf3
        -effeab04 -f0136f2a -f8f1ce41
    """,
    "ddp-dataclass": """
        +2eef6bc1 +32fe28b4 +6b6012e0 +a6602c8e +c9dcfe21 +e8d8719f -de1c6222
    """,
    "ddp-inference-buffers": """
        +98e99ffc -8105934c
    """,
    "ddp-quantization-hooks": """
        +133c4e06 +3c37b9bd +3df5d38a +3e3b67f7 +5dcde35d +8a936a37 +9b84283e +bd9e317c +f9c61fef
        -102c6154 -29f13d2f -2cdd6630 -360923e9 -4d818c60 -52f46abf -60e19b92 -85d7d0c0 -abbd4837
        -b7c0502c -c2a71eb4
    """,
    "ddp-static-graph-no-sync": """
        +05ef0e2b +0bdca1d5 +12e9d8ed +22559603 +26112d7a +2cfdc358 +3400f0ba +351b154b +42129a0d
        +444997cb +4e714865 +5648af7c +5c646ae7 +5fba74ae +65153030 +6a7632ba +6d42f484 +731dc68d
        +7576f74f +819054db +8278ba7b +860b7850 +870b25d4 +889976f6 +8d113778 +90b077e1 +939445b4
        +94ad0cba +96d941d8 +a0b17027 +a4fa7c89 +a79e3f0f +abf67fc2 +b01a1676 +b65a4c58 +b7873494
        +b925861a +bd2857d1 +c216d5ab +c66b841b +cf8a35b6 +e66a83d8 +e8b9c75d +ed1e44a8 +f225bf5e
        +fa0ee410 +fa187fd7 +fcb6e20c -23d37086 -2d9f0409 -5648af7c -63f91928 -8bc75cd3 -90b077e1
        -9e12c571 -a9c202b9 -b01a1676 -b976be92 -ca593d8e -cd793417
    """,
    "ddp-static-graph-unused-output": """
        +07357f57 +23e57189 +24ef0476 +2999a205 +2ad68ff4 +2d9f0409 +3b32480e +3ba48ef2 +457980b8
        +4ceb2444 +512c6786 +55bfaf4a +6129d96d +63f91928 +8cdae22b +8d8c6999 +90b077e1 +a5e65c67
        +aa8c43f7 +ae3d2bb9 +b65a4c58 +c71dfa1e +cd8b4faf +d1fbbed3 +d33e4802 +e0345bee +e0757b87
        +e1caa41b +ecae0469 +f68ebaa4 -0585162e -08557f34 -19a326c1 -1c50778c -2c5cec25 -46f2bdb6
        -6058c0f0 -69147376 -80cada90 -8ab122b5 -8b1a8d69 -90b077e1 -984f1d8a -a3c08a5c -b28552b7
        -c39354a6 -daf4101e -dc10f234 -e0345bee -e98bf0ef -f9ee5b5e
    """,
    "ddp-two-forwards": """
        +02e28dfb +40eb26b8 +47e1170e +4bb023de +595343c5 +6cabdf50 +7769be40 +90b077e1 +bffd4a58
        +e5aa7863 +fbf326c9 -e5aa7863
    """,
    "forward-without-inputs": """
        +4b6044ce +de997ef5
    """,
    "fsdp1-clip-mixed-dtypes": """
        +20477c21 -18204c63 -2d6ee0dc -90b077e1 -a3600d11 -fc9910ee
    """,
    "fsdp1-hybrid-buffers": """
        +15544f40 +315af0f2 +c5937165 +c7d8c2c4 +cf804f8f +e1df2659 +e950b114
    """,
    "fsdp1-hybrid-one-rank": """
        +53e5c2a3 +db384e7c +f103c9f1 +f670198e -35e71896 -659b1dc1
    """,
    "fsdp1-idle-unit": """
        +049fc1d1 +13e32adf +1565ece9 +1b42b5f8 +30a424e0 +36df38e9 +43a86b0c +49841377 +5eee3c4e
        +92563982 +c2225dff +c38d29ef +cc865127 +ce7c02fc +d63b64e7 +d81ce9c7 +edc490c6 -b3a84bc9
    """,
    "fsdp1-no-shard-offload": """
        +17631c21 +46d306ed +52d9e912 +90b077e1 +a890de01
    """,
    "fsdp1-summon-on-cpu": """
        +27b85a42 +442c6ed6 +a79e3f0f
    """,
    "fsdp1-view-outputs": """
        +37ad8870 +41670736 +47c85e39 +559fd8f1 +7305cc73 +8b9ab101 +8cf3d7d2 +90b077e1 +a8604e74
        +dd55f5df -7c6a3d23
    """,
    "fsdp2-container-copies": """
        +05266a92 +16dda4d8 +34058544 +3d6f1a95 +410b008a +44d5233f +45df1172 +4844c4fb +4b80ac2b
        +5701a470 +5cc68552 +68331401 +6e31d7c2 +74ddc30e +8ce4fb12 +90b077e1 +b65a4c58 +c4c426b6
        +cb9ac5e5 +dbfc8dbd +f7a1e339 -10927b2b -18a6c47b -2b405e78 -3d99d8d5 -4b80ac2b -561e7508
        -74ddc30e -7d63e5af -931a756c -9dad65de -b65a4c58
    """,
    "fsdp2-container-inputs": """
        +014af8bb +0162fb77 +022263df +0344b4fe +04bf0717 +09e9a481 +1045c3cc +131d7457 +1ab101ce
        +1f7f194d +27c002ca +29a14cac +2b679fe1 +2b7c4817 +2c77e0b4 +31eaa34b +389071f4 +3936fd68
        +3d35a850 +4010f2bb +4329206e +4edb1902 +514c637a +5b29b504 +5d0e367e +618f5347 +61c5cbf6
        +63616459 +6403b6d5 +643e2266 +69973cc3 +6e31d7c2 +6e491f26 +6ed16b5a +705504e2 +74e2536d
        +76eb0bf2 +79402e25 +7c48f885 +7daff82c +7f690c31 +8307b716 +882ab463 +8ac6c643 +8b0095bb
        +973bee3e +99c1c755 +a167b655 +a1838dfb +a79e3f0f +abdf9443 +acd26dcd +ad76304b +afebfb65
        +b57d435c +b65a4c58 +b90ba016 +bea72209 +c20e2e70 +c28a9676 +c3f75632 +c5091874 +c88c5f64
        +c8dcbebd +cded7403 +ce4bf80e +d15168e4 +d21b6195 +d48c98e9 +d7ec3070 +d8d1eddf +e070dba3
        +e3d9760e +e4d82bad +e847ab89 +e8a04b37 +eb211752 +ef4f48df +f4bd2e62 +f86d9d17 +fb677964
        +feb065d9
    """,
    "fsdp2-container-outputs": """
        +0d7eaad6 +1c95bdb7 +3e465c8a +5e96322a +864ef5d3 +afbf8152 +b362aef4 +e603bfa6 +fe2032ac
    """,
    "fsdp2-containers": """
        +03f669a2 +0431cf73 +051a8fbe +07265fdd +09b1c1fb +0b1b22db +0c4e0260 +0c6e7528 +123fd37f
        +160dd9c1 +16d27767 +1768ba83 +17f9e78d +1911a840 +19365c7d +1c27d192 +1cee72d0 +22e5f787
        +26f4a8d5 +2ebb9d63 +2f7ce788 +3020d6dc +350c4357 +3529f2d7 +355c0b93 +3821171c +39a84455
        +39e691fa +3ac41b84 +3aefaf8b +3fb18d53 +40069009 +401a1bf3 +4025ebe8 +42370bb2 +443314f8
        +463f5041 +46bf785b +485d79cf +4a959890 +4c8a08be +4d6a24b2 +4f152a74 +4f278b8a +5349fe71
        +5490194c +598902e6 +5d9c9a53 +61886063 +6189ba40 +62122f64 +63efec41 +6431e4ce +648fe915
        +6aeef34a +6b60897d +6c4dd021 +6ef357d4 +70a323bc +71e6f5f1 +72e9e83c +748ea17b +751f6785
        +753b865f +76ad06cd +77b0fff5 +79d37c5e +7ad255c8 +7bad3931 +7fe593f2 +8115d64b +8256a357
        +82e1d35e +84ad895c +8687921a +86f0950a +88c3e174 +89f0a199 +8a2e86e2 +8ac0b846 +8d04dbf9
        +9004a104 +9088f5a7 +90b077e1 +91fcd5d9 +92232e83 +989ae940 +a11d4f38 +a1f6b634 +a2cc41bd
        +a540c0b0 +a6dd2ee0 +a91baf04 +aa1b2396 +aa1eaf15 +aa9d4fe4 +ab3b69d2 +accadc09 +ad16e9aa
        +ad74edfc +afd116e2 +b65a4c58 +ba7965c9 +bff152d0 +c200882b +c6f0e6cb +ca76eb1e +cbb1fe54
        +d0d40459 +d182e03e +d21f4a0b +d2561118 +d2f3ebf3 +d4bc6aa1 +db0674f2 +dbfc8dbd +dc54f90e
        +ddb04763 +e09cbe64 +e4cf132f +e6730e9b +e75d52e5 +e994208c +ea14aa82 +edcd7589 +edec41b2
        +ef47b9b3 +f134255e +f3e82e46 +f4097b60 +f6341e18 +f7805d2d +fda850b5 -01c173f8 -02ab5846
        -067c710a -08d5a073 -08f75e3b -0a01babd -0a66d657 -0af0c435 -0b46d41e -0c4180f2 -1176a735
        -1214b014 -13e32adf -1418f5c8 -186b4c66 -1c862bc3 -1dccbc3b -1e89c05c -1f881b5c -200488d1
        -22e1d8b4 -23404847 -24ac9b7d -2555077a -26439963 -26a4e25e -2717097f -28c8d018 -2b405e78
        -2baf6994 -2c4e20c6 -2dda0494 -2e2a2068 -300c63b7 -3017ec00 -317e3add -31c36a03 -32ceb21d
        -3729607f -375efc03 -38371e9e -394bd984 -3aedba5c -3d5b3afb -3d99d8d5 -3f383a6d -401ece8b
        -41b65c65 -43edf8e4 -44396fb2 -46cf8a12 -487767e5 -488e022b -4949ae6a -49889f67 -4bbf7d99
        -4c961711 -4d3d20d3 -4daa0567 -4e38b382 -4f4f09ff -4fd21cbb -518d489c -524317d8 -54390713
        -553f269b -55878e4f -569e383e -59db6efa -5efdf8aa -605ad414 -60c672a9 -60da47b2 -6297879b
        -637ebfc6 -6a98e8ff -6bdd9c7f -6c89b44a -6ddfb1d7 -717bee3a -73032b18 -748ea17b -77b47d04
        -77e032e2 -78ed81fe -7c7bb6bc -7da2a58f -7fa320ab -80d64231 -810bf2fd -81ad40c8 -827cdb26
        -8339b1e0 -841a54a2 -84dd9262 -856a5aa8 -87bfadb5 -8848b8e3 -8a601859 -8b34bdac -8bd721f6
        -8f5d2ee8 -90683ce8 -90b077e1 -92232e83 -929df453 -944f3f15 -9568aa8e -95b4bbfd -95e10191
        -9998a862 -9a1f3c8c -9af79770 -9f5acf02 -a08aba3f -a08f8059 -a0bbc90f -a11d4f38 -a5733075
        -a79e3f0f -a9e59eee -ab3826ae -ad74edfc -aebd1820 -af67fe37 -af7c5134 -b0ee69cc -b1cfaffb
        -b5481ec0 -b65a4c58 -b6a62c3e -b9eafdff -bb9fc732 -bf5cdd38 -c10d6d81 -c154af27 -c39354a6
        -c435f5bd -c4a422dd -c748385b -c7965dff -c7d8c2c4 -c7f712ef -c9cf544c -cc1a0b77 -cdfd2e28
        -ce3d1afe -d733bc3e -da3cc8b1 -dc0ecfd7 -dea87063 -e090aa31 -e09e4051 -e767f6d0 -e874ef51
        -ea27d5bb -ea91e3c9 -eaac34ae -ec4dc829 -f6fc35fa -f7aec981 -f8f60a70 -f9e0a751 -fcb6e20c
        -fd81d097 -ff6f3cbc -ff956262
    """,
    "fsdp2-dataclass": """
        +014af8bb +0162fb77 +02581ad8 +02a35822 +02ab5846 +030d3696 +0389d7aa +051a8fbe +05226ad7
        +06739cb8 +067c710a +0717041d +087ec995 +08d5a073 +08f75e3b +09052d57 +09b1c1fb +09b3d423
        +0a01babd +0a66d657 +0a9bc50d +0af0c435 +0b1b22db +0c4180f2 +0c4e0260 +0c7a5785 +0f1363ac
        +0f5417fa +0f78e3d3 +10526e8f +10d4cb65 +1214b014 +123fd37f +13e32adf +15f4b8b7 +169a8d12
        +18a1ef45 +19da9b0f +1b565c9b +1c862bc3 +1dccbc3b +1dd1870f +1e21a9b1 +1f881b5c +20abdef7
        +20caabe4 +20dba110 +20ede260 +21b31714 +21f6aa89 +229f88e5 +22e1d8b4 +23404847 +2429d144
        +24ac9b7d +2527221b +2555077a +26439963 +26a4e25e +26f4a8d5 +2717097f +27492e32 +2792d730
        +281de676 +28c8d018 +29659c2c +2a4c2069 +2baf6994 +2bbcf367 +2be5d305 +2c77e0b4 +2d9c2964
        +2dda0494 +2e2a2068 +2e9d9588 +300c63b7 +3017ec00 +31c36a03 +32ceb21d +333c92c8 +34903e45
        +350c4357 +375efc03 +3821171c +38371e9e +394bd984 +398ad9ae +39e691fa +3ac41b84 +3aedba5c
        +3aefaf8b +3c3d4d65 +3d5b3afb +3f595509 +3f899dd3 +3fcaa42e +40069009 +401ece8b +40925802
        +41d40a1a +420bd113 +42370bb2 +437d6bfe +43edf8e4 +443314f8 +44396fb2 +46279b25 +46cf8a12
        +47656d55 +48454fbd +484ca9a7 +487767e5 +488e022b +48f8c5f7 +4949ae6a +49827d3a +49889f67
        +4a1dd6aa +4a959890 +4bbf7d99 +4c961711 +4d3d20d3 +4d97fb0e +4e38b382 +4e597ef0 +4f152a74
        +4f278b8a +518d489c +524317d8 +52f08071 +543fb2d3 +55878e4f +56286793 +585dd510 +58859402
        +59db6efa +5a35d87a +5b5eeb01 +5b9a198a +5d9c9a53 +5e20acfb +5e4b8ea6 +5efdf8aa +605d3e6f
        +60c672a9 +60da47b2 +6152ac2d +61886063 +6297879b +637ebfc6 +63c3c5bf +6431e4ce +68089b37
        +68e5031b +699ae0e3 +6a98e8ff +6b6e8591 +6bdd9c7f +6d688507 +6e31d7c2 +6e491f26 +6e52b496
        +6ef357d4 +6fdfab72 +717bee3a +717d5c4c +73032b18 +74815b76 +748ea17b +751dc734 +751f6785
        +752a17ca +753b865f +77584726 +77b0fff5 +77b47d04 +77e032e2 +7c7bb6bc +7da2a58f +7f53ed74
        +7f7c4b63 +7fa320ab +810bf2fd +81e7ad57 +82323c5a +827cdb26 +82e1d35e +8339b1e0 +837d943f
        +841a54a2 +84dd9262 +856a5aa8 +86633a10 +879d8c9c +88085f6b +8848b8e3 +89f0a199 +8a2b64de
        +8a601859 +8a77a25e +8ac0b846 +8b5505e9 +8bd721f6 +8c092a87 +8c1303b9 +8d04dbf9 +8e6aa187
        +8e9493a3 +8e97408c +90000efd +9013bab3 +90683ce8 +90b077e1 +91fcd5d9 +920860d9 +92232e83
        +929df453 +92f6b62b +93a64184 +9568aa8e +95b4bbfd +95cdf759 +95e10191 +97717f21 +97997d2b
        +989ae940 +98f75ae9 +995279bc +996845eb +99846849 +9998a862 +9a1f3c8c +9af79770 +9c2f877b
        +9e073bb0 +9f5acf02 +9fe75f7c +a08aba3f +a11d4f38 +a167b655 +a16fa6eb +a2cc41bd +a2db46c8
        +a5733075 +a573f2dd +a6d14b1a +a6dd2ee0 +a79e3f0f +a8a225cc +a91baf04 +a9e59eee +aa9d4fe4
        +aabf5ed5 +aad297e2 +aaf77fac +ab3826ae +ab3b69d2 +ab79562e +ac8ab2ee +ad74edfc +aebd1820
        +af1de762 +afebfb65 +b0ee69cc +b12393de +b198ac9e +b1cfaffb +b1f0ecf4 +b4cd6b5c +b5481ec0
        +b65a4c58 +b7c9f87b +b90ba016 +b9eafdff +ba3919ce +ba7965c9 +ba9f7438 +bad235b0 +bb9fc732
        +bdc4180f +bf5cdd38 +bfdc3717 +bff152d0 +c094f766 +c10d6d81 +c172ffe1 +c200882b +c2069b04
        +c39354a6 +c435f5bd +c49f2c7c +c748385b +c74f548b +c7965dff +c7d8c2c4 +c7f712ef +c93e39c0
        +c9cf544c +ca7618e5 +cb4e25d3 +cbb1fe54 +cc1a0b77 +ce3d1afe +cface5c1 +d01451b4 +d1351661
        +d1650dfe +d182e03e +d2d8a6dc +d4bc6aa1 +d71904cc +d733bc3e +d7debc13 +d81d63b4 +d8baf517
        +d955ed16 +da7585c0 +db14221c +dbfc8dbd +dc0ecfd7 +dc54f90e +ddb04763 +dea87063 +e090aa31
        +e0921872 +e09cbe64 +e0f41bb2 +e1a9c995 +e2e4e0a7 +e4cf132f +e4d82bad +e874ef51 +e8755e78
        +e8a04b37 +e8edc83d +e994208c +e9cadb0a +ea14aa82 +ea27d5bb +ea91e3c9 +eaac34ae +ec4dc829
        +eca94bde +ed58900f +edb057ef +edec41b2 +ef47b9b3 +f0469b49 +f08134c7 +f1166b06 +f2a1484b
        +f36b9f9c +f3e82e46 +f6341e18 +f64773b6 +f6fc35fa +f7805d2d +f7aec981 +f8f60a70 +f94227be
        +f9e0a751 +fa7249c8 +fa9ad68f +fac70844 +fc0b8a9e +fc81f222 +fcb6e20c +fde809ba +ff956262
        -10c39a0c -36f379a4 -3d99d8d5 -41781d3a -462d88b4 -4fd21cbb -613132d4 -63efec41 -6872d1e5
        -6d262228 -748ea17b -7e02910e -8ac0b846 -90b077e1 -931a756c -93998070 -944f3f15 -a11d4f38
        -a154c6ff -a9b04ff1 -ad6d76f1 -c213dbab -f54dd51a
    """,
    "fsdp2-divide-factor": """
        +0c4f88c1 +983ac053 -d63eff20 -e99a1f05
    """,
    "fsdp2-frozen-dtypes": """
        +0a65f0d2 +0de1241f +1d22d243 +40d72375 +4fa03bc6 +7324d5ee +8249d345 +90b077e1 +a602bbf8
        +a79e3f0f +ae0fb452 +c7d8c2c4 +cc81dc3c +e4739175 +e6d0ab5b +f356ae2e -07bea514 -401a972b
        -5d41b046 -6684f862 -9781c4b9 -bf5e8f4b -ce574cd0
    """,
    "fsdp2-gloo-division": """
        +0e9b2661 +1088e9eb +1722826e +35c6b631 +40417a80 +42c98810 +4b626f29 +697b489c +6b88a06d
        +811f4e4a +83053f30 +8b015c5f +8e81b0af +a79e3f0f +aa9d4fe4 +bf9e1cfe +c111d718 +c39354a6
        +c3a8c823 +c9cf544c +d5aa4f13 +da52cb38 +ed3e749a -3dce149d -618af7a9
    """,
    "fsdp2-hsdp-partial-reduce": """
        +10db4762 +11588c0d +1446cc61 +1d07d11d +21904d2e +2d6ca801 +3090f516 +349e370a +443a88bd
        +49a31ce7 +51853666 +58597afa +5ee7ba56 +6176bcf2 +6fe7b345 +722b0dcf +751be34e +77a9b7da
        +80f427e2 +81a9c616 +8bdda526 +8d2b4e1a +90b077e1 +919727da +91fc10aa +92da1abc +a85eb1db
        +a9479fec +b0570285 +b65a4c58 +ba60ea61 +bb340f82 +bdd30b30 +c14a808d +c51149dc +d0975e1a
        +d3c8d134 +daf31165 +e126feff +e42a72b8 +ec14106c +f6075d47 +f66cff21
    """,
    "fsdp2-idle-module-list": """
        +5597e9ab +5705d3cc +6e31d7c2 +969c11ae
    """,
    "fsdp2-idle-unit": """
        +0976bc0c +0cc38764 +10db4762 +11588c0d +1446cc61 +1d07d11d +1ef6ff0e +21904d2e +2d6ca801
        +3090f516 +349e370a +3bcaddaf +3d0db83a +443a88bd +49a31ce7 +51853666 +51dbf3e6 +557eb35c
        +5597e9ab +5705d3cc +58597afa +5c0b239d +5d35b78d +5ee7ba56 +5f6eaa8b +6176bcf2 +6e31d7c2
        +6f8ac480 +6fe7b345 +722b0dcf +751be34e +77a9b7da +78d3dee9 +7cadd6f7 +80f427e2 +81a9c616
        +8bdda526 +8d2b4e1a +90b077e1 +919727da +91fc10aa +92da1abc +969c11ae +a85eb1db +a9479fec
        +ac4d5fc5 +b0570285 +b65a4c58 +b80fe9e5 +ba60ea61 +bb340f82 +bdd30b30 +c14a808d +c51149dc
        +cbbb9ac4 +cc7ee5a5 +d0975e1a +d3c8d134 +daf31165 +e42a72b8 +ec14106c +f500078d +f6075d47
        +fa20a395 -04678af4 -0c032028 -a0e9fb07 -e74bb816
    """,
    "fsdp2-integer-params": """
        +25ae8928 +50e857a2 +66ceb5c1 +90b077e1 +9613b462 +a16cc6f5 +a6b52d88 +c632534e +f734858f
        +feda6c2e -011d2892 -15769c40 -2ca9370d -4bacdc80 -78a47f4a -90b077e1
    """,
    "fsdp2-mixed-grad-dtypes": """
        +02bf0dd9 +0bbb7729 +0efde60f +2262cc21 +258f0148 +2b313889 +3090f516 +341bc821 +42dbaea8
        +4542e312 +50c80ab2 +5ee7ba56 +6ab996e0 +8d2b4e1a +90b077e1 +94f6ff24 +a4af203d +a706d9b3
        +aaafa219 +b65a4c58 +b7b030ce +b802a8d3 +ba60ea61 +bdd30b30 +c14a808d +d1e9c101 +d3840f33
        +da06ca70 +dbd6615b +e0396be1 +ec14106c +ed865df3 +f6075d47
    """,
    "fsdp2-offload-hooks": """
        +4330d0a0 +4929e64b +76dfeb46 +90b077e1 +ae78ecd7
    """,
    "fsdp2-one-rank-unshard": """
        +122238d3 +28bdeea9 +3c4919c7 +786cb8b5 +a9c91cc9 +c4ca7cb2 +e733762d +efe7df99 -09b8da6c
        -11344ea1 -1a19d5db -25487285 -271533ef -2c328b90 -2cbfc2f3 -316fa8ed -367b81fb -440154cd
        -50cf8ef0 -5a300c0d -5ca32de5 -673ff7d9 -68cfe5fa -7fcae0b1 -819f5c23 -902ee7d1 -a072742b
        -a52fb374 -c39354a6 -ca5defdd
    """,
    "fsdp2-partial-module-list": """
        +06163cfe +0a5c2d1c +0f1c4ae7 +1911a840 +21d54bc4 +26512fed +355c0b93 +3a5a4816 +3ec6d7e4
        +4a7eb688 +4f278b8a +5ba209b3 +69674345 +a79e3f0f +ae7ff79a +b275376b +e4620c4d +f16c5af4
    """,
    "fsdp2-pending-all-gather": """
        +0cc38764 +1ef6ff0e +3bcaddaf +557eb35c +5d35b78d +cbbb9ac4 +d543306b
    """,
    "fsdp2-rank-mismatch": """
        +014af8bb +0162fb77 +0b1ea715 +0c7c50da +0e8eb09b +1212003d +12159073 +15305b88 +1ae4c50d
        +1b935c35 +27be04d7 +284fbd74 +29a14cac +2c77e0b4 +317494ca +3337cccb +362efef6 +36336281
        +38da4f38 +3918e76a +4804907c +48b5b5b7 +48c8e92d +49c69662 +4fac5099 +552d4c1d +57f9cf76
        +5837b4d2 +58a78bbc +5d7f80c1 +62c2bd3a +6c33f303 +6d53f18c +6d62a271 +6f8b4f4a +70b1d023
        +7128193f +72ed5a98 +73fec2cc +7572365b +771f3a69 +796fca54 +7ad76143 +7b7d4178 +7f3f5b67
        +7f863533 +87fa3402 +88066a67 +90b077e1 +96538cfe +97ead218 +9b46b072 +a67aa5e4 +a79e3f0f
        +a8b3bc4f +a9c3121f +aa22660a +abbedef4 +afa67530 +b1115121 +b2039120 +b65a4c58 +b81519e9
        +b90ba016 +bad235b0 +bbd48924 +bbe25ca1 +c9cf544c +cddd351f +cee144b0 +d15168e4 +d906b348
        +dfad3cab +dfb2657f +e0c1e9a8 +e6c257bf +e9cba2d6 +f2644b75 +f3aa81a6 +f438d5ce +f7e8b4c5
        +fbb55937 +fdb194e5 +fe4628a8 +ff51534f
    """,
    "fsdp2-recompute-casts": """
        +142eaf31 +200488d1 +4025ebe8 +41781d3a +5960d01d +76a1f3b5 +78ed81fe +87314fd8 +90b077e1
        +a2cc41bd +a4f7ddfa +ad74edfc +b0cf2964 +ba7965c9 +c3345064 +c33ae2d3 +c45da509 +f369f6e9
        +fd81d097 -200488d1 -4025ebe8 -41781d3a -76a1f3b5 -78ed81fe -90b077e1 -92232e83 -ad74edfc
        -b0cf2964 -c33ae2d3 -fd81d097
    """,
    "fsdp2-recompute-reshard": """
        +5e048464 +b653ea1e +b87741cf
    """,
    "fsdp2-recompute-unshard": """
        +05226ad7 +3578ea7d +4ba04758 +4c16b6ab +ad86d0dc +aef12c48
    """,
    "fsdp2-stale-shards": """
        +294950de +2f151c33 +459ca0f1 +4b8870cd +4fee3e0c +56d980b8 +6cdb176a +72a79872 +86b76651
        +90b077e1 +a415e778 +d01608cb +fc55d50b
    """,
    "fsdp2-tensor-parallel-dtype": """
        +222beede +22c523a7 +610df30c +7a91ac02 +7c2d1bbb +8e3e0d6d +a61d8c15 +c907bf11 +da7ad0c9
        +e5ec26f9 -7b1b8292 -90b077e1 -ab3194b1 -b5e48d12
    """,
    "fsdp2-tied-weights": """
        +007a63cf +129409d2 +18204c63 +239279a9 +2424f0d6 +2b943c8e +2df9d830 +419e780d +42cf9ff2
        +43581502 +57ae175c +6fa4a294 +75788bcc +87c98881 +90b077e1 +95b24acf +95dc5a8d +98c63570
        +a86e5910 +b677eaeb +be9d3a4b +bec84fc0 +cd06a6e9 +d7ec3070 +da3e5063 +da9dfa2e +e3b38261
        +e3f0265b +fd472165 +feb3410a
    """,
    "fsdp2-unused-params": """
        +0bdd6455 +127f4061 +13e32adf +18b3a263 +1f7c2645 +45bf16d4 +57f9cf76 +66cb83cb +79e80ce3
        +81e6e97e +842c176c +883b4916 +8ad41482 +90b077e1 +9b698d5b +a011b16d +aa30f4e6 +ab0d158c
        +ad68a399 +b5870af3 +b65a4c58 +c39354a6 +c42c70cd +cb22dbe5 +d64bd41e +d68ccaa2 +d83b3a64
        +ec0262a9 +ed01c0d1 +f7cc6719 +fd0e8ab7
    """,
    "fsdp2-view-outputs": """
        +030073d0 +07a1dd64 +2e6e95ac +46279b25 +559fd8f1 +9c9613ce +c71c2fde +c9cf544c +dd55f5df
        +f2e099fa -83351699
    """,
    "nested-sharded-state-dict": """
        +00040392 +001e4319 +0187068b +02d0330b +02d1f113 +06fbcb5e +0b9da729 +12a54bd4 +132602f0
        +19263891 +1a9972cc +1c537415 +201b0499 +2260955d +248321bd +26cdc243 +2a174e43 +2b962642
        +2df06b0d +2fafb739 +34594b27 +36637fc6 +39a61070 +3a485099 +3a67f806 +3dc7674a +409fc9e7
        +47b9771a +488015a6 +48c8e552 +4c6ca6d1 +507c3e07 +5b34672b +5da8180e +5ea9eb64 +5efe827d
        +5f310b84 +6489dcdb +6d012b62 +749172c7 +76b48c5b +7a63a94a +816764e9 +825ba325 +8b015c5f
        +8b140435 +8d5e8bf7 +90b077e1 +92c9c6e2 +92d185d0 +989ecc08 +9b75e8e4 +9f1a0f7b +a004e505
        +a0e1ce1d +a35a4167 +a6dd2ee0 +aa9d4fe4 +ab918150 +b65a4c58 +b727d35c +b9bea1d2 +be4cf04d
        +bedd15c8 +bf924287 +c39354a6 +c3b754c3 +c3d65171 +c62f79eb +c6acc3dd +cbbd59a0 +cec10417
        +d327a7a8 +d3b4dde7 +d69d12b5 +d78e2c3a +d848063c +da036627 +da20c05d +dca598d3 +df298b91
        +e2efbf2c +e31b7eb2 +e3db8bea +e582cee8 +e606a272 +e9d35898 +ea342652 +f19240f0 +f1ace393
        +f2a2881a +f3e82e46 +f5bf9102 +f9134767 +fc805651 +fcb6e20c
    """,
    "no-shard-grad-mask": """
        +2224072c +4fd84d7b +7f2d8bc1
    """,
    "no-shard-grad-strides": """
        +0fd49b6d +3f845dda +6bef150f +b0b24475 +c06e0fbd +cd3ebf2b +e196a943 -08c7b53a -90b077e1
        -9a45b79e -a5418681 -e6e91397 -f4fc5f84
    """,
    "no-shard-writeback": """
        +026a6d62 +049fc1d1 +0fd49b6d +15485064 +19f07229 +1d25d5bf +2021c7be +2224072c +27ae7bc0
        +298ad009 +337e6256 +33eba5fe +507a06e0 +509b91fa +66b9980b +72eb57d4 +7acf0cd9 +7b44a8f8
        +8b241b1d +8b4bf776 +8c0c3d62 +8eac1e33 +8f405a8c +90b077e1 +944bef15 +9552826f +9c44af12
        +b65a4c58 +bad235b0 +c56c6774 +e0072642 +ea43870c +f28dd52c +f455728a +ff7e1d15
    """,
    "no-shard-writeback-layout": """
        +026a6d62 +049fc1d1 +19f07229 +1d25d5bf +2021c7be +27ae7bc0 +298ad009 +33eba5fe +509b91fa
        +5d7a8fc1 +66b9980b +72eb57d4 +7acf0cd9 +7b44a8f8 +8b241b1d +8b4bf776 +8eac1e33 +90b077e1
        +944bef15 +9552826f +a770290a +b65a4c58 +b8945421 +bad235b0 +c56c6774 +e0072642 +f184ee35
        +f28dd52c +ff7e1d15 -5301251f -8972889c -9049a877 -90b077e1 -f424e13a -fe48c5fb
    """,
    "no-shard-writeback-shapes": """
        +026a6d62 +049fc1d1 +0fd49b6d +13e32adf +1922b32c +19f07229 +1b7f906d +1d25d5bf +2021c7be
        +2224072c +27ae7bc0 +2898f4eb +298ad009 +33eba5fe +3f845dda +4e584053 +507a06e0 +509b91fa
        +5d7a8fc1 +64d507bc +66b9980b +67c732ec +6ab1d7be +6bef150f +72cb5a0d +72ccbedc +72cef991
        +72eb57d4 +7acf0cd9 +7b44a8f8 +86f78804 +8b241b1d +8b4bf776 +8eac1e33 +90b077e1 +944bef15
        +9552826f +a770290a +a7f432f8 +ad66320c +b0b24475 +b565c5d5 +b65a4c58 +b8945421 +bad235b0
        +c06e0fbd +c39354a6 +c56c6774 +c7d8c2c4 +cd3ebf2b +d1565274 +d2050877 +d39513ad +d5148b0f
        +d6e54e1f +e0072642 +e196a943 +f184ee35 +f22a671d +f28dd52c +ff065b6e +ff7e1d15 -08c7b53a
        -5301251f -8972889c -9049a877 -90b077e1 -9a45b79e -a5418681 -e6e91397 -f424e13a -f4fc5f84
        -fe48c5fb
    """,
    "sharded-state-dict-hook": """
        +09607f73 +0bf94de2 +0c6f545e +19263891 +197446c7 +207bcc27 +20fa0cd5 +28b0e4a2 +2e7f63e2
        +2e8ca8b8 +37c6c99d +3dcd3f85 +420f6ca6 +424629cc +44ef6966 +450447e9 +4711a879 +486ccae6
        +49137773 +4f2ecc3e +5bbe41bf +5bc10b11 +5d891c76 +5e1bbbb8 +647ee85c +67cb7b9a +69fed0a7
        +6a5f1087 +6a5fed61 +6d4efa28 +6e31d7c2 +7169e13f +72103248 +76b5c5d2 +7dfe7589 +886bb7f1
        +89860ab7 +8f41f946 +901f57bd +9099cf0f +90b077e1 +9374af91 +955322e2 +9c5ec25f +a3cd7ede
        +a4dde970 +a6dd2ee0 +a6f28692 +a6f5aa6e +a834b6b0 +ae2b03fe +afa99be9 +afcf8d02 +b46b3a66
        +b65a4c58 +bb032add +bf9bbac8 +c1a786b6 +c249775d +c39354a6 +c7d83b22 +c9f43ca4 +cc0de967
        +ce504acd +cee1ccb3 +dc251048 +df1e03a7 +dfc62055 +e388c45a +e4592e6f +e9b5988d +ec53764d
        +ee7a49ca +f02dc46b +f5e8af2f +f5fbbef1 +f7e03804 +fd14170d -0154da30 -026a7e55 -0c6f545e
        -19263891 -1bc7cf71 -1c763ad2 -207bcc27 -26d6a6ac -27b06229 -2edfff1b -3a6795b2 -5121a2c3
        -6c642d69 -6fd29286 -75885154 -7738d74e -7acaad86 -90b077e1 -98c6bbae -a219c000 -a834b6b0
        -ab14d874 -b1842a91 -b8de56bc -c7d8c2c4 -d0e1c8f0 -d471ec56 -da8b9194 -ed748cad -fd3da1d6
    """,
    "uneven-all-gather-extensions": """
        +00c43794 +079e0f0e +0ad8e247 +1f62f18a +21448c9f +23ed4176 +29993ed4 +2b40f45b +3ebd362d
        +42ba951a +4362dd73 +476fc1b3 +52f2a51d +55352cbb +62e9638e +64d1e527 +691090af +69f85c30
        +6e31d7c2 +6f08f0f3 +70687633 +747c24a1 +76221f90 +7c079058 +85a74e16 +88240341 +88c8c6a6
        +8a7ab5c1 +8b9a3178 +8d92c78b +8eed4102 +90b077e1 +923eee64 +93805f39 +9e12c571 +9e6e65d1
        +9f7e275e +af659a8f +b1ca7460 +b6437c1d +b9c4a624 +bb58623d +c03b8aa7 +c39354a6 +c3cea09e
        +cb759664 +d0cad552 +e0541d7c +e18d7806 +eb8c437a +efe0cc61 +f39dddc4 +f3d4abbc +f44f760c
        -269c1bdc -859b2306 -8d92c78b -8e88cba3 -90b077e1 -bc4fe2d5 -f451c37c -f846b04e
    """,
}
